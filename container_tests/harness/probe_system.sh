#!/bin/sh
# probe_system.sh: says what an image holds besides its Python packages. Any of the programs used here may be missing.

# listing TOPIC COMMAND...: a listing that begins and has no end is of something that is there, and could not be read.
listing() {
    topic=$1
    shift
    echo "dlmatrix begin $topic"
    "$@" 2>/dev/null && echo "dlmatrix end $topic"
}

# Slim images often keep a package manager's database and drop its program. Only rpm's takes the program to read.
if [ -e /var/lib/dpkg/status ]; then
    listing dpkg grep -E '^(Package|Status|Architecture|Version): ' /var/lib/dpkg/status
fi
for database in /lib/apk/db/installed /usr/lib/apk/db/installed; do
    if [ -e $database ]; then
        listing apk grep -E '^[PV]:' $database
        break
    fi
done
for database in /var/lib/rpm/[Pr]* /usr/lib/sysimage/rpm/[Pr]*; do
    if [ -e "$database" ]; then
        listing rpm rpm --dbpath "${database%/*}" -qa --qf '%{NAME} %{ARCH} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\n'
        break
    fi
done

conda_records() {
    cd "$1" && printf '%s\n' *.json
}

# One environment: the active one, or else the first on the PATH.
IFS=:
for folder in ${CONDA_PREFIX:+"$CONDA_PREFIX/bin"} $PATH /opt/conda/bin; do
    if [ -d "${folder%/*}/conda-meta" ]; then
        (listing conda conda_records "${folder%/*}/conda-meta")
        break
    fi
done
unset IFS

libraries() {
    for folder in /lib /usr/lib /usr/local/lib; do
        for file in "$folder"/lib*.so.* "$folder"64/lib*.so.* "$folder"/*-linux-*/lib*.so.*; do
            [ ! -e "$file" ] || echo "${file##*/}"
        done
    done
}
listing libraries libraries

set -- /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem
# With both of these variables, OpenSSL looks nowhere else.
[ -z "$SSL_CERT_FILE" ] || [ -z "$SSL_CERT_DIR" ] || set -- "$SSL_CERT_DIR"/*
for bundle in "$SSL_CERT_FILE" "$@"; do
    [ ! -s "$bundle" ] || { echo "dlmatrix has a CA bundle" && break; }
done

if [ -r /etc/passwd ]; then
    while IFS=: read -r name _ number _ || [ -n "$name" ]; do
        [ "$number" != 0 ] || echo "dlmatrix superuser $name"
    done </etc/passwd
fi
echo "dlmatrix has seen the system"
