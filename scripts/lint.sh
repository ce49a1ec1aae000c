#!/usr/bin/env bash
# Runs every linter. Usage: lint.sh JOBS, or lint.sh --fix to reformat. `make lint` prepares for it.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/build/tools-env/python/bin:$PATH"
PATH+=":$PWD/build/tools-env/actionlint/bin:$PWD/build/tools-env/buf/bin"

# Runs a command on the files that match the patterns before "--", new ones included.
on_files() {
  local patterns=()
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  shift
  git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" | xargs -0 -r "$@"
}

# The sources that the C++ compiler builds. Kernels are among them for the emulator's sake, and
# nothing of CUDA's is where there is no toolkit.
compiled_sources() {
  local file
  on_files '*.cc' '*.cu' -- printf '%s\n' | while read -r file; do
    if grep -q "\"file\": \".*/$file\"" build/compile_commands.json; then echo "$file"; fi
  done
}

if_installed() {
  if command -v "$1" >/dev/null; then "$@"; else echo "Skipped, as it is not installed: $*"; fi
}

if [[ $1 == --fix ]]; then
  on_files '*.cc' '*.cu' '*.h' -- clang-format-22 -i
  ruff format --quiet
  ruff check --fix --quiet
  exit
fi

on_files '*.cc' '*.cu' '*.h' -- clang-format-22 --dry-run --Werror
on_files '*.sh' '*.bash' .ci/run tools/gpu/gpu-check -- shellcheck --external-sources
if_installed actionlint
if_installed buf lint proto
if_installed buf breaking proto --against proto/released.binpb
ruff check
ruff format --check
on_files '*.py' ':!tests' -- mypy
# The build judges compiler warnings. Clang's would include some inside GCC's own library.
compiled_sources | xargs -P "$1" -n 1 clang-tidy-22 -p build --quiet --extra-arg=-Wno-error
echo "The linters found nothing."
