#!/bin/sh
# scan.sh [layers|files]: the `credentials` check. runners/executor/credentials.py decides where it runs.
if [ -z "$DLMATRIX_JOB_PYTHON" ]; then
    echo "ERROR: there is no Python 3.6 or later to read the files with."
    exit 2
fi
cd "${0%/*}/../.." && PYTHONPATH='' exec "$DLMATRIX_JOB_PYTHON" -B -S -m container_tests.credentials.scan "$@"
