#!/bin/sh
# layer.sh FOLDER: installs --with into FOLDER, for the jobs that follow.
mkdir -p "$TMPDIR" && exec "$DLMATRIX_JOB_PYTHON" "$DLMATRIX_JOB_HARNESS/overlay.py" "$1" "$DLMATRIX_JOB_INSTALL"
