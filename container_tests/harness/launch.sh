#!/bin/sh
# launch.sh LAUNCHER COMMAND...: runs inside the runtime, and starts this host's ranks.
# A check's own variables may have any name, so ours begin with dlmatrix_.
dlmatrix_launcher=$1
shift

# In a container, the image's user is seldom the host's, who has to read and remove these files.
[ -n "$DLMATRIX_JOB_ID" ] || trap 'chmod -R a+rwX "$DLMATRIX_JOB_OUTPUT" 2>/dev/null' EXIT

if [ "${PYTHONOPTIMIZE:-0}" != 0 ]; then
    echo "PYTHONOPTIMIZE is set, so Python ran no assert statement." >>"$DLMATRIX_JOB_OUTPUT/warnings.txt"
fi

use_environment() {
    export PATH="$1/bin:$PATH" DLMATRIX_JOB_PYTHON="$1/bin/python" VIRTUAL_ENV="$1"
}

# What a check installs stays in its own copy of our environment. overlay.py makes those.
enter_environment() {
    [ -z "$DLMATRIX_JOB_COMMANDS" ] || use_environment "${DLMATRIX_JOB_COMMANDS%/bin}"
    [ -f "${DLMATRIX_JOB_PYTHON%/bin/*}/dlmatrix-overlay" ] || return 0
    cp -RP "${DLMATRIX_JOB_PYTHON%/bin/*}" "$DLMATRIX_JOB_ENVIRONMENT" && use_environment "$DLMATRIX_JOB_ENVIRONMENT"
}

# A pytest check starts in its own copy of the project, and any other in an empty folder.
enter_work_folder() {
    mkdir "$DLMATRIX_JOB_SCRATCH/work" && cd "$DLMATRIX_JOB_SCRATCH/work" || return
    [ -n "$DLMATRIX_JOB_PROJECT" ] || return 0
    export DLMATRIX_JOB_COPY="$PWD/${DLMATRIX_JOB_ORIGINAL##*/}"
    mkdir -p "$DLMATRIX_JOB_COPY" && cp -RP "$DLMATRIX_JOB_PROJECT/." "$DLMATRIX_JOB_COPY" || return
    if [ -n "$DLMATRIX_JOB_IS_CHECKOUT" ]; then
        (cd "$DLMATRIX_JOB_COPY" && sh "$DLMATRIX_JOB_HARNESS/checkout.sh" "$DLMATRIX_JOB_HISTORY") || return
    fi
    cd "$DLMATRIX_JOB_COPY${DLMATRIX_JOB_FILES#"$DLMATRIX_JOB_PROJECT"}" || return
    export DLMATRIX_JOB_FILES="$PWD"
    [ -n "$DLMATRIX_JOB_OWN_PACKAGES" ] || return 0
    # From elsewhere, or the project's modules could hide Python's own.
    # shellcheck disable=SC2086
    (cd / && "$DLMATRIX_JOB_PYTHON" -m container_tests.harness.use_installed $DLMATRIX_JOB_OWN_PACKAGES) || return
    [ ! -d "$DLMATRIX_JOB_ENVIRONMENT" ] || use_environment "$DLMATRIX_JOB_ENVIRONMENT"
}

# By itself, uv sees none of the packages below our environment.
wrap_uv() {
    [ -d "$DLMATRIX_JOB_ENVIRONMENT" ] && dlmatrix_uv=$(command -v uv) || return 0
    ln -s "$(readlink -f "$dlmatrix_uv")" "$DLMATRIX_JOB_ENVIRONMENT/uv" &&
        ln -sf "$DLMATRIX_JOB_HARNESS/uv.sh" "$DLMATRIX_JOB_ENVIRONMENT/bin/uv"
}

use_own_cuda() {
    [ -n "$DLMATRIX_JOB_OWN_CUDA" ] && [ -n "$LD_LIBRARY_PATH" ] || return 0
    export DLMATRIX_JOB_HOST_LIBRARY_PATH="$LD_LIBRARY_PATH"
    LD_LIBRARY_PATH=$("$DLMATRIX_JOB_PYTHON" -I "$DLMATRIX_JOB_HARNESS/library_path.py" "$DLMATRIX_JOB_SCRATCH/dlmatrix-libraries")
}

# TMPDIR may be a volume that other checks have used, or are using.
make_scratch() {
    mkdir -p "$TMPDIR" && dlmatrix_temp=$(cd -P "$TMPDIR" && pwd) || return
    dlmatrix_number=1
    until export DLMATRIX_JOB_SCRATCH="$dlmatrix_temp/dlmatrix-$dlmatrix_number" &&
        dlmatrix_refusal=$(mkdir "$DLMATRIX_JOB_SCRATCH" 2>&1); do
        [ -e "$DLMATRIX_JOB_SCRATCH" ] || { printf '%s\n' "$dlmatrix_refusal" && return 1; }
        dlmatrix_number=$((dlmatrix_number + 1))
    done
}

if [ -z "$DLMATRIX_JOB_IN_SHELL" ]; then
    make_scratch || exit
    export DLMATRIX_JOB_ENVIRONMENT="$DLMATRIX_JOB_SCRATCH/dlmatrix-environment"
    enter_environment && use_own_cuda && enter_work_folder && wrap_uv || exit
fi

# The interface of the narrowest route that holds this IPv4 address, or the address of this name. Few images have `ip`.
interface_of() {
    case $1 in *:*) return ;; *[!0-9.]*) set -- "$(getent ahostsv4 "$1" 2>/dev/null | sed 's/ .*//; q')" ;; esac
    case $1 in *[!0-9.]* | '') return ;; esac
    IFS=.
    # shellcheck disable=SC2086
    set -- $1
    unset IFS
    address=$(($4 << 24 | $3 << 16 | $2 << 8 | $1)) narrowest=-1 found=
    while read -r name network _ _ _ _ _ mask _; do
        if [ "$name" != Iface ] && [ $(((address & 0x$mask) == 0x$network && 0x$mask > narrowest)) = 1 ]; then
            narrowest=$((0x$mask)) found=$name
        fi
    done </proc/net/route
    echo "$found"
}

# Left alone, gloo goes by the host's name, which need not resolve, and NCCL may take Docker's bridge.
case $DLMATRIX_JOB_INTERFACE/$DLMATRIX_JOB_ADDRESS in
    /127.*) [ -d /proc/self ] && DLMATRIX_JOB_INTERFACE=lo || DLMATRIX_JOB_INTERFACE=lo0 ;;
    /*) DLMATRIX_JOB_INTERFACE=$(interface_of "$DLMATRIX_JOB_ADDRESS") ;;
esac
export DLMATRIX_JOB_INTERFACE
if [ -n "$DLMATRIX_JOB_INTERFACE" ]; then
    export GLOO_SOCKET_IFNAME="${GLOO_SOCKET_IFNAME:-$DLMATRIX_JOB_INTERFACE}"
    [ "${DLMATRIX_JOB_HOSTS:-${GROUP_WORLD_SIZE:-1}}" -eq 1 ] || export NCCL_SOCKET_IFNAME="${NCCL_SOCKET_IFNAME:-$DLMATRIX_JOB_INTERFACE}"
fi

launch_torchrun() {
    "$DLMATRIX_JOB_PYTHON" -m torch.distributed.run --monitor_interval 0.1 --no_python \
        --nnodes "$GROUP_WORLD_SIZE" --node_rank "$GROUP_RANK" --nproc_per_node "$LOCAL_WORLD_SIZE" \
        --master_addr "$MASTER_ADDR" --master_port "$MASTER_PORT" sh "$DLMATRIX_JOB_HARNESS/rank.sh" "$@"
}

launch_mpirun() {
    set -- --allow-run-as-root --oversubscribe --bind-to none -np "$WORLD_SIZE" sh "$DLMATRIX_JOB_HARNESS/rank.sh" "$@"
    if [ "$GROUP_WORLD_SIZE" -eq 1 ]; then
        mpirun "$@"
    elif [ -z "$DLMATRIX_JOB_PYTHON" ]; then
        echo "ERROR: mpirun over several hosts needs Python 3.6 or later in the image."
        return 1
    else
        "$DLMATRIX_JOB_PYTHON" -m container_tests.harness.relay node "$@"
    fi
}

launch_none() {
    (. "$DLMATRIX_JOB_HARNESS/rank.sh")
}

launch_processes() {
    dlmatrix_first=$((GROUP_RANK * LOCAL_WORLD_SIZE))
    if [ "$LOCAL_WORLD_SIZE" -eq 1 ]; then
        export RANK=$dlmatrix_first LOCAL_RANK=0
        launch_none "$@"
        return
    fi
    # Each rank reports its exit code through a pipe. We leave at the first failure, which ends the job and
    # so the other ranks.
    mkfifo "$DLMATRIX_JOB_SCRATCH/ended.$$" && exec 3<>"$DLMATRIX_JOB_SCRATCH/ended.$$" || return
    dlmatrix_rank=0
    while [ $dlmatrix_rank -lt "$LOCAL_WORLD_SIZE" ]; do
        {
            RANK=$((dlmatrix_first + dlmatrix_rank)) LOCAL_RANK=$dlmatrix_rank \
                sh "$DLMATRIX_JOB_HARNESS/rank.sh" "$@" 3>&-
            echo "$? $((dlmatrix_first + dlmatrix_rank))" >&3
        } &
        dlmatrix_rank=$((dlmatrix_rank + 1))
    done
    while [ $((dlmatrix_rank -= 1)) -ge 0 ]; do
        read -r dlmatrix_code dlmatrix_ended <&3 || return
        if [ "$dlmatrix_code" -ne 0 ]; then
            echo "Rank $dlmatrix_ended exited with code $dlmatrix_code."
            return "$dlmatrix_code"
        fi
    done
}

# For `shell`: the first argument is the line that runs the check, and the second one to run in place of a prompt.
launch_shell() {
    mkdir -p "$DLMATRIX_JOB_SCRATCH/bin" && printf '#!/bin/sh\nexec %s "$@"\n' "$1" >"$DLMATRIX_JOB_SCRATCH/bin/run-check" || return
    chmod +x "$DLMATRIX_JOB_SCRATCH/bin/run-check"
    export PATH="$DLMATRIX_JOB_SCRATCH/bin:$PATH" DLMATRIX_JOB_IN_SHELL=yes DLMATRIX_JOB_SECONDS=
    if [ -n "$2" ]; then
        sh -c "$2"
    elif command -v bash >/dev/null; then
        bash --norc # whose settings could put another Python first
    else
        sh
    fi
}

# A script may end its helpers with `kill 0`, which reaches us too.
trap : TERM
# Without this mark, an exit code is the engine's or our own, and no verdict.
: >"${DLMATRIX_JOB_OUTPUT%/*}/started"
"launch_$dlmatrix_launcher" "$@"
dlmatrix_code=$?
if [ -n "$DLMATRIX_JOB_PROJECT$DLMATRIX_JOB_OUTPUTS" ] && [ -z "$DLMATRIX_JOB_IN_SHELL" ]; then
    "$DLMATRIX_JOB_PYTHON" -I -S "$DLMATRIX_JOB_HARNESS/outputs.py" "$DLMATRIX_JOB_OUTPUTS" 2>/dev/null ||
        echo "Some of the files that the check wrote could not be brought back." >>"$DLMATRIX_JOB_OUTPUT/warnings.txt"
fi
exit $dlmatrix_code
