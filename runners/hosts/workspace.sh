#!/bin/sh
# What workspace.py does on a host. It is sent as text, since the host may have none of our files yet.
#
#   create DIR PROGRAM   unpack the tar on stdin into DIR/files; exit with 126 if PROGRAM in it could not be run
#   label DIR RUN_ID     note whose it is, for `cleanup`
#   remove DIR
#   list FOLDER...       print "RUN_ID live|abandoned DIR" for each of this user's labelled workspaces
#   stop DIR             end its jobs
action=$1
shift
umask 077

case $action in
    create)
        # shellcheck disable=SC2174
        mkdir -p "$1/jobs" && mkdir -pm 777 "$1/files" && tar -xpf - -C "$1/files" || exit 1
        [ -x "$1/files/$2" ] || exit 126
        ;;
    # A check may have made a folder read-only.
    remove) rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1" 2>/dev/null; rm -rf "$1"; } ;;
    label) mkdir -p "$1" && echo "$2" >"$1/run-id" ;;
    list)
        for folder in "$@" "${TMPDIR:-/tmp}"; do
            for dir in "${folder%/}"/dlmatrix-??????????; do
                # shellcheck disable=SC3067  # every sh that we meet has -O
                [ -O "$dir" ] && [ ! -h "$dir" ] && [ -f "$dir/run-id" ] || continue
                [ -f "$dir/abandoned" ] && state=abandoned || state=live
                printf '%s\n' "$(cat "$dir/run-id") $state $dir"
            done
        done
        ;;
    stop)
        for job in "$1"/jobs/*/pid; do
            job=${job%/pid}
            # After a reboot the job's id may be another process's, so its supervisor has to be there still.
            if [ ! -f "$job/exit" ] && read -r supervisor <"$job/supervisor" && kill -0 "$supervisor"; then
                sh "$1/files/$2" stop "$job"
            fi
        done 2>/dev/null
        ;;
esac
