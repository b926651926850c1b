# Boot real systemd and cloud-init on a throw-away copy of a Debian root.
# Usage: cloud-init.sh CGROUP ROOT, from the host's folder.
cgroup=$1 base=$2

mount -t tmpfs run /run
mkdir /run/upper /run/work /run/root
mount -t overlay -o "lowerdir=$base,upperdir=/run/upper,workdir=/run/work" root /run/root
cp -r seed/. /run/root/

# nspawn takes over the cgroup that it starts in, so give it one of its own, below ours.
enter_cgroup() {
    own=$1$(sed -n "s/^[0-9]*:$2://p" /proc/self/cgroup)/$cgroup
    mkdir -p "$own"
    echo 0 > "$own/cgroup.procs"
}
if [ -e /sys/fs/cgroup/cgroup.procs ]; then
    enter_cgroup /sys/fs/cgroup ""
else
    enter_cgroup /sys/fs/cgroup/systemd name=systemd
    [ ! -d /sys/fs/cgroup/unified ] || enter_cgroup /sys/fs/cgroup/unified ""
fi

# With --keep-unit, nspawn leaves rebooting to its caller, and asks for it with status 133.
until systemd-nspawn --boot --directory /run/root --register=no --keep-unit --link-journal=no \
    --resolv-conf=off --timezone=off --console=read-only; do
    [ $? = 133 ]
done
