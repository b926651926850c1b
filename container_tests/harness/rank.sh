#!/bin/sh
# rank.sh SCRIPT ARGUMENT...: one rank, with torchrun's variables whichever launcher started it.
if [ -n "$OMPI_COMM_WORLD_RANK" ]; then
    export RANK="$OMPI_COMM_WORLD_RANK" LOCAL_RANK="$OMPI_COMM_WORLD_LOCAL_RANK"
fi
case $1 in
    *.py) exec "${DLMATRIX_JOB_PYTHON:-python}" "$@" ;;
    *) exec "$@" ;;
esac
