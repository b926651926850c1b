#!/bin/sh
# The `entrypoint` check. No container can start another, so this reports the trial that was made before the probe.
if [ -n "$DLMATRIX_JOB_ENTRYPOINT_FAULT" ]; then
    printf '%s\n' "FAILED: $DLMATRIX_JOB_ENTRYPOINT_FAULT"
    exit 1
fi
if [ -n "$DLMATRIX_JOB_ENTRYPOINT_WARNING" ]; then
    printf '%s\n' "$DLMATRIX_JOB_ENTRYPOINT_WARNING" >>"$DLMATRIX_JOB_OUTPUT/warnings.txt"
fi
printf '%s\n' "${DLMATRIX_JOB_ENTRYPOINT_NOTE:?no entrypoint was tried}"
