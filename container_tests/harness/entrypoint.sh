#!/bin/sh
# entrypoint.sh SHARED ["TWO WORDS"]: the command that an image's entrypoint is tried with. It stores the variables, the
# user and the number of arguments that it was given, and its exit code says whether its output goes straight to the
# container's.
: >"$1/started"
# These belong to this one container.
unset HOSTNAME PWD OLDPWD SHLVL SHELLOPTS BASHOPTS NVIDIA_VISIBLE_DEVICES _
export -p >"$1/out/variables"

# A user whom the entrypoint has only just made does not exist in a container that bypasses the entrypoint,
# so that user's groups are left out.
# shellcheck disable=SC3013  # every sh on Linux has -ot
{ id -u && [ /etc/passwd -ot "$1/began" ] && id -G; } >"$1/out/user" 2>/dev/null
echo $# >"$1/out/arguments"
chmod a+r "$1/out/variables" "$1/out/user" "$1/out/arguments"

# `conda run` holds output back until the end, and some entrypoints send it to a file. Either would lose a check's log.
# So we print a line, and see whether it reaches the host.
echo "dlmatrix listens"
for pause in 0.02 0.05 0.1 0.2 0.3 0.5 0.5 0.5 0.5 0.5; do
    sleep $pause
    grep -q "dlmatrix listens" "$1/heard" && exit 42
done
exit 43
