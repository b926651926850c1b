# The sessions that take too long for every change. Each installs what it needs. Nothing here needs AWS.
name: weekly

on:
  schedule:
    - cron: "23 2 * * 6"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: weekly

env:
  AWS_EC2_METADATA_DISABLED: "true"

defaults:
  run:
    shell: bash

jobs:
  session:
    strategy:
      fail-fast: false
      matrix:
        session: [floors, coverage, properties, slow, projects, clusters, frameworks, chaos, bench]
    # `clusters` and `bench` need cgroup v1, and `frameworks` tens of gigabytes. Name such a runner in LAB_RUNNER.
    runs-on: ${{ vars.LAB_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 360
    # The lab is built for Debian 12, and makes network namespaces and containers of its own.
    container:
      image: python:3.11-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: pip install nox uv
      - run: nox -s ${{ matrix.session }}
