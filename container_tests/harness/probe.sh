#!/bin/sh
# probe.sh MODULE...: says what a runtime holds, without importing any of it. An image need not have a Python at all.
first=${DLMATRIX_JOB_PYTHON:-$DLMATRIX_JOB_ENTRYPOINT_PYTHON}
for python in ${first:+"$first"} python python3; do
    if command -v "$python" >/dev/null && ! "$python" "$DLMATRIX_JOB_HARNESS/probe.py" "$@"; then
        echo "dlmatrix unreadable $("$python" -V 2>&1)"
    fi
    [ -z "$DLMATRIX_JOB_PYTHON" ] || break
done
for program in $DLMATRIX_JOB_PROGRAMS; do
    command -v "$program" >/dev/null && echo "dlmatrix program $program"
done
if [ "$DLMATRIX_JOB_PROCESSOR" = gpu ] && command -v nvidia-smi >/dev/null; then
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader) && echo "dlmatrix driver $driver"
fi
if [ "$DLMATRIX_JOB_PROCESSOR" = gpu ] && [ -n "$DLMATRIX_JOB_PYTHON" ]; then
    echo "dlmatrix offered CUDA $("$DLMATRIX_JOB_PYTHON" -I "$DLMATRIX_JOB_HARNESS/driver.py" 2>/dev/null)"
fi
[ -z "$DLMATRIX_JOB_WHOLE_IMAGE" ] || sh "$DLMATRIX_JOB_HARNESS/probe_system.sh"
echo "dlmatrix has looked"
