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
# shellcheck disable=SC3013  # every sh on Linux has -ot and -ef
{ id -u && [ /etc/passwd -ot "$1/began" ] && id -G; } >"$1/out/user" 2>/dev/null
echo $# >"$1/out/arguments"
chmod a+r "$1/out/variables" "$1/out/user" "$1/out/arguments"

# `conda run` holds output back until the end, which would lose the log of a check that hangs.
# shellcheck disable=SC3013
[ "/proc/$$/fd/1" -ef /proc/1/fd/1 ] && exit 42
# Under sudo, the first process is closed to us. So we print a line, and see whether it reaches the host.
echo "dlmatrix listens"
for _ in 1 2 3 4 5 6 7 8 9 10; do
    grep -q "dlmatrix listens" "$1/heard" && exit 42
    sleep 0.2
done
exit 43
