#!/bin/sh
# rank.sh SCRIPT ARGUMENT...: one rank, with torchrun's variables whichever launcher started it.
# A check's own variables may have any name, so ours begin with dlmatrix_.
# DLMATRIX_JOB_NODE is set where there is no launcher, and so no rank.
if [ -z "$DLMATRIX_JOB_NODE" ] && [ -n "$OMPI_COMM_WORLD_RANK" ]; then
    export RANK="$OMPI_COMM_WORLD_RANK" LOCAL_RANK="$OMPI_COMM_WORLD_LOCAL_RANK"
fi
dlmatrix_rank=${DLMATRIX_JOB_NODE:-$RANK}
dlmatrix_record=$DLMATRIX_JOB_OUTPUT/rank-$dlmatrix_rank
# Each rank's figures count, so none may write over another's.
if [ -n "$DLMATRIX_JOB_METRICS" ] && [ "$dlmatrix_rank" != 0 ]; then
    export DLMATRIX_JOB_RECORDS="$DLMATRIX_JOB_OUTPUT"
    export DLMATRIX_JOB_OUTPUT="$dlmatrix_record"
    mkdir -p "$DLMATRIX_JOB_OUTPUT" || exit
fi
case $1 in
    *.py)
        if [ -n "$DLMATRIX_JOB_KNOWN_ISSUES" ]; then
            set -- "$DLMATRIX_JOB_HARNESS/record_error.py" "$dlmatrix_record.error" "$@"
        fi
        set -- "${DLMATRIX_JOB_PYTHON:-python}" "$@"
        ;;
esac
. "$DLMATRIX_JOB_HARNESS/interruptible.sh"
if [ "${DLMATRIX_JOB_HOSTS:-${GROUP_WORLD_SIZE:-1}}" -eq 1 ]; then
    [ -n "$DLMATRIX_JOB_KNOWN_ISSUES" ] || exec "$@"
elif [ -n "$DLMATRIX_JOB_INTERFACE" ]; then
    # Set here, since mpirun would give every host the first one's value.
    export OMPI_MCA_btl_tcp_if_include="$DLMATRIX_JOB_INTERFACE"
fi

# Over several hosts, or where a known issue has to be told from any other, each rank also has a log of its own.
# A plain pipe would lose the exit code.
dlmatrix_pipe=${DLMATRIX_JOB_SCRATCH:-${TMPDIR:-/tmp}}/rank-$dlmatrix_rank.$$
mkfifo "$dlmatrix_pipe" || exit
{ tee "$dlmatrix_record.log" <"$dlmatrix_pipe"; rm "$dlmatrix_pipe"; } &
"$@" >"$dlmatrix_pipe" 2>&1
dlmatrix_code=$?
[ -z "$DLMATRIX_JOB_KNOWN_ISSUES" ] || echo $dlmatrix_code >"$dlmatrix_record.exit"
# A daemon that the rank left behind may hold the pipe open for ever.
dlmatrix_tries=0
while [ -p "$dlmatrix_pipe" ] && [ $((dlmatrix_tries += 1)) -le 40 ]; do
    sleep 0.05
done
exit $dlmatrix_code
