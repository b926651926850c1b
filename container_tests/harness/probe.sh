#!/bin/sh
# Says what a runtime holds, without importing any of it. An image need not have a Python at all.
for python in ${DLMATRIX_JOB_PYTHON:+"$DLMATRIX_JOB_PYTHON"} python python3; do
    command -v "$python" >/dev/null && "$python" "$DLMATRIX_JOB_HARNESS/probe.py"
    [ -z "$DLMATRIX_JOB_PYTHON" ] || break
done
command -v mpirun >/dev/null && echo "dlmatrix mpirun yes"
if [ "$DLMATRIX_JOB_PROCESSOR" = gpu ] && command -v nvidia-smi >/dev/null; then
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader) && echo "dlmatrix driver $driver"
fi
exit 0
