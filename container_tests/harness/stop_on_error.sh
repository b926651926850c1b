#!/bin/sh
# stop_on_error.sh COMMAND...: runs a shell script as if it began with `set -e`, and traces its steps. So the shell
# itself says whether a step has failed with nothing to handle that. The last line names the script's Python programs.
# Any other command is not run, and nor is a script that looks at exit codes by itself.
case ${1##*/} in
    sh | dash | ash | bash) shell=$1 && shift ;;
    *)
        file=$(command -v -- "$1") || exit 0
        shell=$(head -c 100 "$file" | sed -En '1s/^#! *([^ ]*env +)?([^ ]*\/)?((ba|da|a)?sh) *$/\3/p')
        shift && set -- "$file" "$@"
        ;;
esac
[ -n "$shell" ] || exit 0
case $1 in
    -c) script=$2 && shift 2 ;;
    -* | "") exit 0 ;;
    *) script=$(cat -- "$1") || exit 0 ;;
esac

# To print an exit code is not to look at it.
has() {
    printf '%s\n' "$script" | sed -E 's/(echo|printf) [^;&|]*//g' | grep -Eq "$1"
}

has 'set +[-+]([a-z]*e|o +errexit)|\$\?|PIPESTATUS|trap |BASH_SOURCE|PS4' && exit 0
has '([)}]|done|fi) *(>[^ ]* +)?(2|&)>' && exit 0  # which would hide a part of the trace

# Programs that run side by side are traced in any order. Only `tee` is known to be innocent.
side_by_side=$(printf '%s\n' "$script" | grep -E '(^|[^|])\| *([^|t ]|t[^e])|[^&>]&( |$)')
set -f
programs=
for word in $(printf '%s\n' "$script" | tr -cs 'A-Za-z0-9_./-' '\n' | sort -u); do
    case ${word##*/} in
        python | python[23]*) ;;
        *) head -c 100 "$(command -v -- "$word")" 2>/dev/null | grep -q '^#!.*python' || continue ;;
    esac
    printf '%s\n' "$side_by_side" | grep -Fqw -- "$word" || programs="$programs $word"
done
[ -n "$programs" ] || exit 0

options=-ex
[ "${shell##*/}" = bash ] && options='-exo pipefail'
# Each step begins a line, whatever the last one has printed.
"$shell" -c "PS4='
+dlmatrix '; set $options; $script" "$@" 2>&1
code=$?
printf '\ndlmatrix programs:%s\n' "$programs"
exit $code
