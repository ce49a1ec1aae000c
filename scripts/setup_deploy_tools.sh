#!/usr/bin/env bash
# Installs the programs that tests/deploy runs into build/tools-env/. It needs no root.
# Tests skip where a program is neither there nor on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly CONDA_PACKAGES=(bubblewrap docker-compose etcd kubernetes-helm kubernetes-server)
readonly TOOLS=$PWD/build/tools-env

# conda-forge has no promtool. The packages are only unpacked, as installing them starts a service.
install_prometheus() {
  local package prefix=$TOOLS/prometheus packages=(prometheus)
  [[ -x $prefix/usr/bin/promtool ]] && return
  if ! command -v apt-get >/dev/null || ! apt-cache show prometheus >/dev/null 2>&1; then
    echo "apt knows no prometheus, so its tests skip unless it and promtool are on PATH."
    return
  fi
  # After Debian 12 it is a package of its own.
  if [[ $(apt-cache show promtool 2>/dev/null) == Package:* ]]; then packages+=(promtool); fi
  echo "Unpacking into $prefix: ${packages[*]}"
  rm -rf "$prefix"
  mkdir -p "$prefix"
  (cd "$prefix" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${packages[@]}")
  for package in "$prefix"/*.deb; do
    dpkg-deb --extract "$package" "$prefix"
    rm "$package"
  done
}

# Debian has neither Helm nor kube-apiserver.
scripts/conda_forge.sh "$TOOLS/kubernetes" "${CONDA_PACKAGES[@]}"
install_prometheus
