#!/usr/bin/env bash
# Makes the folder PREFIX hold these packages of conda-forge, if a client for that is at hand.
# Usage: conda_forge.sh PREFIX PACKAGE...
set -euo pipefail

readonly PREFIX=$1
shift

[[ $(cat "$PREFIX/installed.txt" 2>/dev/null) == "$*" ]] && exit
if ! client=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "Without micromamba, mamba or conda, the checks are skipped that need: $*"
  exit
fi
echo "Installing from conda-forge into $PREFIX: $*"
rm -rf "$PREFIX"
"$client" create --yes --quiet --prefix "$PREFIX" --override-channels --channel conda-forge "$@"
echo "$*" >"$PREFIX/installed.txt"
