#!/bin/sh
# install.sh PYTHON: installs --with, or some companions, for the jobs that follow.
request=${DLMATRIX_JOB_OUTPUT%/*}/request.json
mkdir -p "$TMPDIR/install" && cd "$TMPDIR/install" && exec <"$request" || exit
rm -f "$request"
exec "$1" -m container_tests.harness.install
