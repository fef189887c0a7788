name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The tests build the last release from the history.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint
      # Pods need root.
      - run: sudo --preserve-env env "PATH=$PATH" make test
