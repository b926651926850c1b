# The main process of a job on each of its nodes. It starts what `harness/job.sh` asks for, so that a check descends
# from the image's entrypoint and counts as the job's own. It ends the job when dlmatrix has gone silent.
#
# node.py puts these before it. They have a prefix, as the checks inherit every variable that the image exports.
#   dlmatrix_folder      a folder on the node, which is this job's alone
#   dlmatrix_heartbeat   a file whose content dlmatrix keeps changing
#   dlmatrix_patience    for how many seconds that may stay the same

leave() {
    trap '' TERM INT HUP
    rm -f "$dlmatrix_folder/jobs/starter"
    # Slurm may lose track of a process that has a session of its own.
    for dlmatrix_job in "$dlmatrix_folder"/jobs/*/pid; do
        [ -f "$dlmatrix_job" ] && sh "$dlmatrix_script" stop "${dlmatrix_job%/pid}"
    done
    chmod -R u+rwX "$dlmatrix_folder" 2>/dev/null
    rm -rf "$dlmatrix_folder" 2>/dev/null
    exit "$1"
}

start_supervisor() {
    dlmatrix_script=$1
    read -r dlmatrix_job <&3
    if command -v setsid >/dev/null; then
        setsid sh "$1" supervise "$dlmatrix_job" </dev/null >/dev/null 2>&1 3>&- &
    else
        sh "$1" supervise "$dlmatrix_job" </dev/null >/dev/null 2>&1 3>&- &
    fi
    echo $! >"$dlmatrix_job/supervisor"
}

# Waiting for `cat` also reaps whatever has ended, which is the task of a container's first process.
count_silence() {
    dlmatrix_before=$dlmatrix_heard
    dlmatrix_heard=$(cat "$dlmatrix_heartbeat" 2>/dev/null)
    [ "$dlmatrix_heard" = "$dlmatrix_before" ] || dlmatrix_silence=0
    [ $((dlmatrix_silence += 1)) -le "$dlmatrix_patience" ] && return
    echo "dlmatrix had not been heard from for $dlmatrix_patience s, so the job ended itself."
    leave 1
}

trap 'leave 143' TERM INT HUP
# An entrypoint may have changed the user, so the folders below ours are open to all.
(umask 077 && mkdir -p "$dlmatrix_folder" && umask 0 && mkdir "$dlmatrix_folder/jobs" &&
    pwd >"$dlmatrix_folder/working-folder" && mkfifo "$dlmatrix_folder/jobs/starter") || exit 1
exec 3<>"$dlmatrix_folder/jobs/starter"
: >"$dlmatrix_folder/ready"
while sleep 1 && [ -p "$dlmatrix_folder/jobs/starter" ]; do echo; done >&3 2>/dev/null &
dlmatrix_silence=0
while read -r dlmatrix_line <&3; do
    if [ -n "$dlmatrix_line" ]; then start_supervisor "$dlmatrix_line"; else count_silence; fi
done
leave 1
