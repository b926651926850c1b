#!/bin/sh
# sweep.sh JOB_ID: ends every process that a job started outside a container. Launchers and daemons leave the
# job's process group, but they keep its environment.
mark="DLMATRIX_JOB_ID=$1"
for _ in 1 2 3; do
    if [ -d /proc/self ]; then
        pids=$(grep -lsF "$mark" /proc/[0-9]*/environ | cut -d/ -f3)
    else
        pids=$(ps -axEww -o pid=,command= | grep "[D]${mark#D}" | awk '{ print $1 }')
    fi
    [ -n "$pids" ] || exit 0
    # shellcheck disable=SC2086
    kill -9 $pids 2>/dev/null
done
