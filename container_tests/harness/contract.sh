#!/bin/sh
# contract.sh LAUNCHER ENTRYPOINT...: runs inside a container that has SageMaker's layout in /opt/ml.
trap 'cp -R /opt/ml/model/. "$DLMATRIX_JOB_OUTPUT"; chmod -R a+rwX "$DLMATRIX_JOB_OUTPUT" /opt/ml 2>/dev/null' EXIT
: >"${DLMATRIX_JOB_OUTPUT%/*}/started"
if [ -z "$DLMATRIX_JOB_PYTHON" ]; then
    echo "ERROR: script mode needs Python 3.6 or later in the image."
    exit 1
fi
"$DLMATRIX_JOB_PYTHON" -m container_tests.harness.contract "$@"
