#!/usr/bin/env bash
# Prints the Debian packages of the libraries that the given programs name.
set -euo pipefail

architecture=$(c++ -print-multiarch)
for program in "$@"; do
  readelf --dynamic "$program" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'
done | sort --unique | while read -r library; do
  dpkg-query --search "*/lib/$architecture/$library" | sed -n '1s/:.*//p'
done | sort --unique
