name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/stretchplane-*-linux-*

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
      # For cosign, which signs with the workflow's identity and no key.
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with:
          path: target/dist
          merge-multiple: true
      # A registry takes no capitals.
      - run: make publish "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}" "HOMEPAGE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
