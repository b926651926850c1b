#!/bin/sh
# Runs on the host. A job is a folder, and outlives the connection that started it. runners/hosts/detached.py is the
# other end, and may repeat any of these commands after a dropped connection:
#
#   job.sh follow DIR OFFSET DRAFT   start the job from the tar on stdin, unless it has started before, and follow it
#   job.sh stop DIR                  end the job and wait for that, or keep it from ever starting
#   job.sh pack DIR                  print its output folder as a tar
#
# The tar holds the folder DRAFT, which is named anew for each connection and is renamed to DIR once whole. In it are
#   run       the job, which runs in DIR with both streams going to `log`
#   end       sourced after the job, with $1 its exit code: what it prints is why it ended. Then again with $1 `last`
#   shared/   what the runtime sees. The check touches `started` there when its timeout begins, and writes to `out/`
#   limits    "SETUP TIMEOUT ORPHAN", in seconds: to start, to run, and to go on unfollowed (0 for no limit).
#             It comes last, so a tar that was cut short starts nothing
#
# `follow` prints the log from byte OFFSET on stdout. On stderr it prints a blank line four times a second, and at last
#   ended code=EXIT_CODE why=REASON started=yes|no files=yes|no free=KIB
# REASON is exited, timeout, stopped, orphaned, lost (the supervisor is gone, as after a reboot), or what `end` printed.
# `files` says whether there is anything to pack, and `free` is the disk space left, after a failure.
#
# Three processes serve a job, and talk through files in DIR:
#   the supervisor (`supervisor` has its id) waits for the job (`pid`), and writes "EXIT_CODE REASON" to `verdict`,
#     and then makes `exit`
#   the watcher ends the job at a limit, and names that with a file: `timeout` or `orphaned`
#   each follower keeps a file `follower.ID` while it lives, and writes `reported` once it has printed the last line
# Whoever makes DIR.claimed first decides whether the job starts: `follow` starts it, and `stop` does not.
# On a cluster's node, runners/cluster/node.sh starts the supervisor, when asked through the pipe `starter` beside DIR.
# If nobody comes for the last line, the workspace is marked `abandoned`, and the files that hold secrets are removed.
#
# Starting programs is most of what a short check costs, so builtins do all that they can.
action=$1
dir=$2
offset=$3
draft=${dir%/*}/$4
LONGEST_STEP_SECONDS=10

# Runs a command in the background, in a process group of its own. macOS has no setsid.
spawn() {
    if command -v setsid >/dev/null; then
        setsid "$@" </dev/null &
    else
        set -m
        "$@" </dev/null &
        set +m
    fi
}

# Sends a signal to every follower, and fails if there is none.
signal_followers() {
    found=no
    for file in follower.*; do
        kill -s "$1" "${file#follower.}" 2>/dev/null && found=yes
    done
    [ $found = yes ]
}

# Succeeds for only one of all who ever call it.
claim() {
    set -C
    { true >"$dir.claimed"; } 2>/dev/null && claimed=yes || claimed=no
    set +C
    [ $claimed = yes ]
}

start() {
    tar -xpf - -C "${dir%/*}" && [ -s "$draft/limits" ] || exit 1
    claim || { rm -rf "$draft"; return; }
    mv "$draft" "$dir" && : >"$dir/log" || exit 1
    if [ -p "${dir%/*}/starter" ]; then
        printf '%s\n%s\n' "$0" "$dir" 1<>"${dir%/*}/starter"
        return
    fi
    spawn sh "$0" supervise "$dir" >/dev/null 2>&1
    echo $! >"$dir/supervisor"
}

follow() {
    [ -f "$dir.claimed" ] || start
    tries=0
    until [ -s "$dir/supervisor" ]; do
        [ $((tries += 1)) -lt 50 ] || exit 1
        sleep 0.1
    done
    cd "$dir" && read -r supervisor <supervisor && exec 3<log || exit 1
    [ "$offset" -eq 0 ] || dd bs=1 skip="$offset" count=0 <&3 2>/dev/null
    # The supervisor cuts our wait short with this signal, which is harmless should our id have passed to another.
    trap : URG
    trap 'exit 1' HUP PIPE TERM
    trap '[ -f reported ] || rm -f follower.$$' EXIT
    true >follower.$$
    until [ -f exit ]; do
        kill -0 "$supervisor" 2>/dev/null || [ -d "/proc/$supervisor" ] || break
        sleep 0.25 >/dev/null 2>&1 &
        [ -f exit ] || wait $! || continue
        # The blank line ends us if nobody is listening.
        print_log && echo >&2 || exit 1
    done
    print_log && report >&2 || exit 1
    true >reported
}

print_log() {
    [ ! -s log ] || cat <&3
}

report() {
    code=1 why=lost started=no files=no free=
    [ -f exit ] && read -r code why <verdict
    [ -f shared/started ] && started=yes
    for file in shared/out/* shared/out/.[!.]* shared/out/..?*; do
        { [ -e "$file" ] || [ -h "$file" ]; } && files=yes
    done
    [ "$code" = 0 ] || free=$(df -Pk . | awk 'END { print $4 }')
    echo "ended code=$code why=$why started=$started files=$files free=$free"
}

supervise() {
    cd "$dir" && read -r setup timeout orphan <limits || exit 1
    # Holds the disk space that the verdict will need, in case the job fills the rest.
    echo reserved >verdict
    true >why
    # Were the log itself the job's output, `echo >/dev/stderr` would empty it.
    mkfifo pipe || exit 1
    cat pipe >>log &
    copier=$!
    spawn sh ./run >pipe 2>&1
    job=$!
    echo $job >pid
    watch &
    watcher=$!
    wait $job
    code=$?
    kill -9 $watcher -$job
    clear_up "$code" >why
    # A daemon that the job left behind may hold the pipe open for ever.
    { sleep 2 && kill -9 $copier; } &
    limiter=$!
    wait $copier
    kill -9 $limiter
    read -r why <why
    for reason in stopped orphaned timeout; do
        [ -f $reason ] && why=$reason
    done
    echo "$code ${why:-exited}       " 1<>verdict
    true >exit
    signal_followers URG && heard=yes || heard=no
    clear_up last
    [ "$orphan" -eq 0 ] || [ $heard = yes ] || abandon_unless_reported
    # Our own process group, in which a `sleep` or two are left.
    kill -9 -$$
}

clear_up() {
    # shellcheck disable=SC1091
    . ./end
}

abandon_unless_reported() {
    seconds=$orphan
    [ -f orphaned ] && seconds=0
    while [ -f exit ] && [ ! -f reported ] && [ ! -f stopped ]; do
        if [ $((seconds -= 1)) -lt 0 ]; then
            true >../../abandoned
            for ended in ../*/exit; do
                rm -rf "${ended%/exit}/shared/inside.sh" "${ended%/exit}/shared/ml"
            done
            return
        fi
        sleep 1
    done
}

watch() {
    left=$setup running=no unfollowed=0 now=
    until [ -f stopped ]; do
        sleep 1
        before=$now now=$(date +%s)
        step=$((now - ${before:-$now}))
        # The machine slept, or its clock was set. The job had none of that time.
        [ $step -ge 0 ] && [ $step -le $LONGEST_STEP_SECONDS ] || step=1
        left=$((left - step)) unfollowed=$((unfollowed + step))
        if [ $running = no ] && [ -f shared/started ]; then
            running=yes left=$timeout
        fi
        signal_followers 0 && unfollowed=0
        [ "$left" -le 0 ] && { true >timeout; break; }
        [ "$orphan" -gt 0 ] && [ $unfollowed -ge "$orphan" ] && { true >orphaned; break; }
    done
    kill -9 "-$job"
}

stop() {
    claim && return
    true >"$dir/stopped"
    [ -f "$dir/exit" ] && return
    read -r job <"$dir/pid" && kill -9 "-$job"
    tries=0
    until [ -f "$dir/exit" ] || [ $((tries += 1)) -gt 400 ]; do
        sleep 0.05
    done
}

# What the verdict rests on comes first, in case the reader stops at its limit.
pack() {
    cd "$dir/shared/out" || exit 1
    set --
    for file in cases-*.jsonl whole-*.jsonl rank-*.exit rank-*.error metrics.json rank-*/metrics.json warnings.txt; do
        [ -f "$file" ] && set -- "$@" "$file"
    done
    COPYFILE_DISABLE=1 exec tar -cf - "$@" .
}

case $action in
    follow | supervise | stop | pack) "$action" ;;
    *) exit 2 ;;
esac
