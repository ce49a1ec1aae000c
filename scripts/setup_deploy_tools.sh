#!/usr/bin/env bash
# Installs the programs that tests/deploy runs into build/tools-env/. It needs no root.
# Tests skip where a program is neither there nor on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly CONDA_PACKAGES=(bubblewrap docker-compose etcd kubernetes-helm kubernetes-server)
readonly TOOLS=$PWD/build/tools-env

# Debian has neither Helm nor kube-apiserver.
install_kubernetes() {
  local client prefix=$TOOLS/kubernetes
  [[ $(cat "$prefix/installed.txt" 2>/dev/null) == "${CONDA_PACKAGES[*]}" ]] && return
  if ! client=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "Without micromamba, mamba or conda, tests skip that need: ${CONDA_PACKAGES[*]}"
    return
  fi
  echo "Installing from conda-forge into $prefix: ${CONDA_PACKAGES[*]}"
  rm -rf "$prefix"
  "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "${CONDA_PACKAGES[@]}"
  echo "${CONDA_PACKAGES[*]}" >"$prefix/installed.txt"
}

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

install_kubernetes
install_prometheus
