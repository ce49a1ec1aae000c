# On a tag such as v0.1.0, tests, and publishes the images and then the chart under the repository's owner.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  names:
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.names.outputs.registry }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        name: Check that the tag, the programs and the chart name one version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -F "project(sluice VERSION $version " CMakeLists.txt
          test "$(yq .appVersion helm/sluice/Chart.yaml)" = "$version"
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  images:
    needs: [names, test]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        image: [router, worker-cpu, worker-cuda]
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: deploy/Dockerfile.${{ matrix.image }}
          push: true
          tags: ${{ needs.names.outputs.registry }}/sluice-${{ matrix.image }}:${{ needs.names.outputs.version }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}

  chart:
    needs: [names, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      REGISTRY: ${{ needs.names.outputs.registry }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - name: Point the chart at the images, and push it
        env:
          TOKEN: ${{ github.token }}
        run: |
          yq --inplace '.image.registry = strenv(REGISTRY)' helm/sluice/values.yaml
          helm package helm/sluice --version "$VERSION"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "sluice-$VERSION.tgz" "oci://$REGISTRY/charts"
