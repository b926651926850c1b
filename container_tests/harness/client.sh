#!/bin/sh
# client.sh PATH SECONDS REACH ARGUMENT...: waits until the server answers at PATH, and then runs launch.sh.
# REACH is `outside` if the server has to be reachable from outside its container.
# runners/executor/server.py is the other end, and knows our exit codes for a server that is not ready or reachable.
dlmatrix_url=$DLMATRIX_JOB_URL$1
dlmatrix_deadline=$(($(date +%s) + $2))
dlmatrix_reach=$3
shift 3
export no_proxy="127.0.0.1${no_proxy:+,$no_proxy}" NO_PROXY="127.0.0.1${NO_PROXY:+,$NO_PROXY}"

if command -v curl >/dev/null; then
    ask() { curl --disable --globoff --silent --show-error --fail --location --max-time 5 --output /dev/null "$1"; }
elif [ -n "$DLMATRIX_JOB_PYTHON" ]; then
    ask() { "$DLMATRIX_JOB_PYTHON" -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1], timeout=5)' "$1"; }
elif command -v wget >/dev/null; then
    # Busybox's does not read no_proxy.
    ask() { http_proxy='' timeout 5 wget -q -O /dev/null "$1"; }
else
    echo "The image has no curl, Python or wget with which to ask whether its server is ready. Add one of them."
    exit 1
fi

# The kernel lists each listener as ADDRESS:PORT in hexadecimal, with the bytes of each 32-bit word in reverse.
listens_only_on_loopback() {
    dlmatrix_port=$(printf %04X "${DLMATRIX_JOB_URL##*:}") dlmatrix_found=no
    for dlmatrix_table in /proc/net/tcp /proc/net/tcp6; do
        [ -r $dlmatrix_table ] || continue
        while read -r _ dlmatrix_local _ dlmatrix_state _; do
            [ "$dlmatrix_state ${dlmatrix_local#*:}" = "0A $dlmatrix_port" ] || continue
            case ${dlmatrix_local%:*} in
                # 127.x.x.x, the same as Java binds it on an IPv6 socket, and ::1
                ??????7F | 0000000000000000FFFF0000??????7F | 00000000000000000000000001000000) dlmatrix_found=yes ;;
                *) return 1 ;;
            esac
        done <$dlmatrix_table
    done
    [ $dlmatrix_found = yes ]
}

until dlmatrix_said=$(ask "$dlmatrix_url" 2>&1); do
    if [ "$(date +%s)" -gt $dlmatrix_deadline ]; then
        printf '%s\n' "${dlmatrix_said:-no answer}" | tail -n 1
        exit 75
    fi
    sleep 0.5
done
if [ "$dlmatrix_reach" = outside ] && listens_only_on_loopback; then
    exit 76
fi
exec sh "$DLMATRIX_JOB_HARNESS/launch.sh" "$@"
