#!/usr/bin/env bash
# The soak, on loopback. Usage: soak.sh [SECONDS] [--seed N], after `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."
exec build/tools-env/python/bin/python tests/e2e/soak.py "$@"
