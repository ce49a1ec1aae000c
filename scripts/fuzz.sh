#!/usr/bin/env bash
# Runs the libFuzzer programs of build-fuzz/, or those named, each for SECONDS and JOBS at a time.
# Usage: fuzz.sh SECONDS JOBS [NAME...]. `make fuzz` prepares for it.
set -euo pipefail
cd "$(dirname "$0")/.."

# Its corpus, log and findings stay in build-fuzz/runs/NAME/, and the next run goes on from them.
fuzz() {
  local seconds=$1 name=$2
  local program=build-fuzz/fuzz/${name}_fuzzer folder=build-fuzz/runs/$name
  "$program" --prepare "$folder" && mkdir -p "$folder/corpus" || return 1
  if "$program" -max_total_time="$seconds" -timeout=60 -rss_limit_mb=4096 -print_final_stats=1 \
    -dict="$folder/words" -artifact_prefix="$folder/" "$folder/corpus" "$folder/seeds" \
    &>"$folder/log"; then
    echo "$name: clean. $(grep '^Done ' "$folder/log")"
  else
    echo "$name: FAILED. See $folder/log: $(grep -m1 'SUMMARY\|ERROR' "$folder/log")"
    return 1
  fi
}

if (($# < 2)); then
  echo "Usage: $0 SECONDS JOBS [NAME...]" >&2
  exit 2
fi
names=("${@:3}")
if ((${#names[@]} == 0)); then
  mapfile -t names < <(basename --suffix=_fuzzer build-fuzz/fuzz/*_fuzzer)
fi
export -f fuzz
export ASAN_SYMBOLIZER_PATH=${ASAN_SYMBOLIZER_PATH:-$(command -v llvm-symbolizer-22)}
export UBSAN_OPTIONS=print_stacktrace=1
printf '%s\n' "${names[@]}" | xargs -P "$2" -n 1 bash -c 'fuzz "$@"' fuzz "$1"
