#!/bin/sh
# install.sh PYTHON: installs --with, or some companions, for the jobs that follow.
mkdir -p "$TMPDIR/install" && cd "$TMPDIR/install" && exec "$1" -m container_tests.harness.install
