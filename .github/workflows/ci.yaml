# This workflow has never run on GitHub Actions.
name: CI

on:
  push: {branches: [main]}
  pull_request:

permissions: {contents: read}

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # .ci/run installs Debian's packages, as root.
    container:
      image: python:3.11-bookworm
      options: --shm-size 2g
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}  # the upgrade test runs the first release's code
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, generate-run-shell: false, micromamba-binary-path: /usr/local/bin/micromamba}
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
