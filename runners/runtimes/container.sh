#!/bin/sh
# What is done on the host about our containers. The variables are set in front of this text:
#   engine      the engine's command, of one word or several
#   container   the job's container
#   image, run_label, workspace_label
#
#   inspect_running         prints a line of JSON about the container's health, and then its table of sockets
#   end CODE|last           after a job, in its folder: says `oom` if that ended it, and removes its container
#   remove_containers       all of this workspace's
#   remove_files FOLDER     those that belong to a container's user
# shellcheck disable=SC2086,SC2154

# as_root FOLDER COMMAND...: does what our own user may not, to the files that a container left.
as_root() {
    folder=$1
    shift
    $engine run --rm --user=0 --entrypoint=sh --network=none --security-opt=label=disable \
        "--label=$run_label" "--label=$workspace_label" "--volume=$folder:/left" \
        "$image" -c '"$@" /left/*' sh "$@" >/dev/null 2>&1
}

inspect_running() {
    # Podman's own timer needs systemd.
    case $engine in *podman) $engine healthcheck run "$container" >/dev/null ;; esac
    printf '%s\n' "$($engine inspect '--format={{json .State.Health}}' "$container")"
    $engine exec "$container" sh -c 'cat /proc/net/tcp* /proc/net/udp*'
}

end() {
    # After a pass the container has ended by itself, so the verdict need not wait for its removal.
    [ "$1" = 0 ] && return
    [ "$1" = last ] || $engine inspect '--format={{if .State.OOMKilled}}oom{{end}}' "$container" 2>/dev/null
    $engine rm --force --volumes "$container" >/dev/null 2>&1
    [ "$1" = last ] || [ -z "$(ls -A shared/out)" ] || as_root "$PWD/shared" chmod -R a+rwX
}

remove_containers() {
    ours=$($engine ps -aq "--filter=label=$workspace_label")
    [ -z "$ours" ] || $engine rm --force --volumes $ours
}

remove_files() {
    as_root "$1" rm -rf
}
