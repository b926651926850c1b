#!/bin/sh
# Sourced with a command as the shell's arguments, which it changes so that SIGINT and SIGQUIT work in that command.
# A shell makes all that it starts in the background ignore those, and no later shell can undo that.
dlmatrix_hears_interrupts() {
    while read -r dlmatrix_field dlmatrix_mask; do
        case $dlmatrix_field$dlmatrix_mask in SigIgn:*[0189]) return 0 ;; SigIgn:*) break ;; esac
    done
    return 1
}

if dlmatrix_hears_interrupts 2>/dev/null </proc/self/status; then
    :
elif env --default-signal=INT sh -c : 2>/dev/null; then # coreutils 8.31 or later
    set -- env --default-signal=INT,QUIT sh -c 'exec "$@"' sh "$@"
elif dlmatrix_python=$(command -v "${DLMATRIX_JOB_PYTHON:-python3}"); then
    # Python itself ignores SIGPIPE and SIGXFSZ, and may set LC_CTYPE.
    set -- "$dlmatrix_python" -I -S -c '
import os, signal, sys
for number in signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
os.execvp("env", ["env", "-u", "LC_CTYPE"] + sys.argv[1:])
' ${LC_CTYPE+"LC_CTYPE=$LC_CTYPE"} sh -c 'exec "$@"' sh "$@"
fi
