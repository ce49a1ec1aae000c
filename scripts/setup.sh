#!/usr/bin/env bash
# Installs what is missing for one purpose, saying so first.
# Usage: setup.sh build|test|lint|fuzz|bundle|package|cuda
set -euo pipefail
cd "$(dirname "$0")/.."

readonly BUILD_PACKAGES=(
  ca-certificates cmake g++ ninja-build pkg-config protobuf-compiler
  protobuf-compiler-grpc libabsl-dev libboost-dev libcli11-dev libcurl4-openssl-dev
  libedit-dev libgmock-dev
  libgrpc++-dev libgtest-dev libpcre2-dev libprotobuf-dev librapidcheck-dev libsimde-dev
  libspdlog-dev libssl-dev libutf8proc-dev libxxhash-dev libyaml-cpp-dev nlohmann-json3-dev
  prometheus-cpp-dev zlib1g-dev
)
readonly BUNDLE_PACKAGES=(binutils patchelf)
readonly DEB_PACKAGES=(dpkg-dev file)
readonly GO_EXAMPLE_PACKAGES=(
  golang-github-golang-protobuf-1-5-dev golang-go golang-google-grpc-dev golang-google-protobuf-dev
  protoc-gen-go protoc-gen-go-grpc
)
readonly TEST_PACKAGES=(
  "${BUNDLE_PACKAGES[@]}" "${DEB_PACKAGES[@]}" "${GO_EXAMPLE_PACKAGES[@]}" curl openssl python3-venv
)
readonly FUZZ_PACKAGES=(clang-22 libclang-rt-22-dev llvm-22)
readonly LINT_PACKAGES=(clang-format-22 clang-tidy-22 git python3-venv shellcheck)
# CUDA 13.0 Update 2 and NCCL, as NVIDIA publishes them on PyPI.
readonly CUDA_WHEELS=(
  nvidia-cublas==13.1.0.3 nvidia-cuda-cccl==13.0.85 nvidia-cuda-crt==13.0.88
  nvidia-cuda-nvcc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-nvvm==13.0.88
  nvidia-nccl-cu13==2.28.9
)
readonly TOOLS=build/tools-env

install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed. Sluice needs the equivalents of:"
    echo "  $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query --status "$package" 2>/dev/null) == *" ok installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing with apt-get: ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "That needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  # One stale third-party source must not stop the installation.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_python_tools() {
  cmp -s requirements-dev.txt "$TOOLS/python/installed.txt" && return
  echo "Installing requirements-dev.txt into $TOOLS/python"
  python3 -m venv --clear "$TOOLS/python"
  "$TOOLS/python/bin/pip" install --quiet --requirement requirements-dev.txt
  cp requirements-dev.txt "$TOOLS/python/installed.txt"
}

# For programs that Debian lacks. They come from conda-forge where a client for that is at hand.
install_from_conda_forge() {
  local name
  for name in "$@"; do
    if command -v "$name" >/dev/null || [[ -x $TOOLS/$name/bin/$name ]]; then continue; fi
    scripts/conda_forge.sh "$PWD/$TOOLS/$name" "$name"
  done
}

install_cuda() {
  scripts/find_nvcc.sh >/dev/null && return
  install_packages python3-venv
  echo "Installing the CUDA toolkit, under NVIDIA's licence, into $TOOLS/cuda: ${CUDA_WHEELS[*]}"
  # It gets its name last, so that an interrupted download does not pass for a toolkit.
  local partial=$TOOLS/cuda-partial library
  python3 -m venv --clear "$partial"
  "$partial/bin/pip" install --quiet --no-deps --target "$partial/wheels" "${CUDA_WHEELS[@]}"
  # Wheels cannot hold the links that a linker looks for.
  for library in "$partial"/wheels/nvidia/cu*/lib/lib{cublasLt,cudart}.so.*; do
    ln -s "${library##*/}" "${library%.*}"
  done
  # Beside cuBLASLt, the back end finds NCCL when it runs, and a test finds the header.
  mv "$partial"/wheels/nvidia/nccl/lib/libnccl.so.2 "$partial"/wheels/nvidia/cu*/lib
  mv "$partial"/wheels/nvidia/nccl/include/nccl.h "$partial"/wheels/nvidia/cu*/include
  rm -rf "$TOOLS/cuda"
  mv "$partial/wheels" "$TOOLS/cuda"
  rm -rf "$partial"
}

case "${1:-}" in
  build)
    install_packages "${BUILD_PACKAGES[@]}"
    ;;
  test)
    install_packages "${TEST_PACKAGES[@]}"
    install_python_tools
    install_from_conda_forge grpcurl
    scripts/setup_deploy_tools.sh
    ;;
  lint)
    install_packages "${LINT_PACKAGES[@]}"
    install_python_tools
    install_from_conda_forge actionlint buf
    ;;
  fuzz)
    install_packages "${FUZZ_PACKAGES[@]}"
    ;;
  bundle)
    install_packages "${BUNDLE_PACKAGES[@]}"
    ;;
  package)
    install_packages "${DEB_PACKAGES[@]}"
    ;;
  cuda)
    install_cuda
    ;;
  *)
    echo "Usage: $0 build|test|lint|fuzz|bundle|package|cuda" >&2
    exit 2
    ;;
esac
