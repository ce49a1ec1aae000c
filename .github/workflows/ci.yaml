name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --init
    timeout-minutes: 120
    env:
      CCACHE_DIR: /var/cache/ccache
    steps:
      - name: Install what the checkout and the Makefile need
        run: apt-get update && apt-get install -y bzip2 ca-certificates ccache git make
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Let git read a checkout that another user owns
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: /var/cache/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: .ci/run
