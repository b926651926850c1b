#!/bin/sh
# rank.sh SCRIPT ARGUMENT...: one rank, with torchrun's variables whichever launcher started it.
if [ -n "$OMPI_COMM_WORLD_RANK" ]; then
    export RANK="$OMPI_COMM_WORLD_RANK" LOCAL_RANK="$OMPI_COMM_WORLD_LOCAL_RANK"
fi
case $1 in
    *.py) set -- "${DLMATRIX_JOB_PYTHON:-python}" "$@" ;;
esac
[ "${GROUP_WORLD_SIZE:-1}" -gt 1 ] || exec "$@"

# Set here, since mpirun would give every host the first one's value.
[ -z "$DLMATRIX_JOB_INTERFACE" ] || export OMPI_MCA_btl_tcp_if_include="$DLMATRIX_JOB_INTERFACE"

# Over several hosts each rank also has a log of its own. A plain pipe would lose the exit code.
pipe=${TMPDIR:-/tmp}/rank-$RANK.$$
mkfifo "$pipe" || exit
{ tee "$DLMATRIX_JOB_OUTPUT/rank-$RANK.log" <"$pipe"; rm "$pipe"; } &
"$@" >"$pipe" 2>&1
code=$?
# A daemon that the rank left behind may hold the pipe open for ever.
tries=0
while [ -p "$pipe" ] && [ $((tries += 1)) -le 40 ]; do
    sleep 0.05
done
exit $code
