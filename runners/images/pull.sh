#!/bin/sh
# pull.sh FOLDER REGISTRY USER URI PROGRAM [SUDO...]: pulls with the password on standard input.
# The login is stored below FOLDER for the length of the pull, and nowhere else.
config=$1/login registry=$2 user=$3 uri=$4 program=$5
shift 5
umask 077 && mkdir -p "$config" || exit
trap 'rm -rf "$config"' EXIT

# Docker keeps the address of its engine in the configuration that we are setting aside.
if [ "$program" = docker ] && [ -z "$DOCKER_HOST" ]; then
    endpoint=$(docker context inspect -f '{{.Endpoints.docker.Host}}' 2>/dev/null </dev/null)
    [ -z "$endpoint" ] || export DOCKER_HOST="$endpoint"
fi

set -- "$@" env DOCKER_CONFIG="$config" REGISTRY_AUTH_FILE="$config/config.json" "$program"
if ! said=$("$@" login -u "$user" --password-stdin "$registry" 2>&1); then
    printf '%s\n' "$said" >&2
    exit 1
fi
"$@" pull -q "$uri"
