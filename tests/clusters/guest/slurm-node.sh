# Boot a node of the Slurm cluster: the machine's files, under the cluster's /etc and the node's own /tmp.
# Usage: slurm-node.sh NAME CLUSTER_FOLDER CGROUP SHARED_FOLDER..., from the node's folder.
name=$1 cluster=$2 cgroup=$3
shift 3

hostname "$name"
mount -t tmpfs -o mode=755 run /run
mount -t overlay -o "lowerdir=$cluster/etc:/etc" etc /etc
mount -t overlay -o "lowerdir=$PWD/bin:$cluster/bin:/usr/local/bin" bin /usr/local/bin

# The node's own devices, with FUSE open to all as on any cluster, since Apptainer mounts images through it.
mkdir /run/dev
mount -t tmpfs -o mode=755 dev /run/dev
(
    cd /run/dev
    cp -a /dev/fd /dev/full /dev/null /dev/ptmx /dev/random /dev/std* /dev/tty /dev/urandom /dev/zero .
    mknod -m 666 fuse c 10 229
    [ "$name" = login ] || for number in 0 1; do mknod -m 666 "nvidia$number" c 1 3; done
    mkdir pts shm
    mount -t devpts pts pts
    mount -t tmpfs shm shm
)
mount --move /run/dev /dev

# The node's /tmp would hide the shared folders that lie in the machine's.
for folder; do
    case $folder in /tmp/*) mount --rbind --mkdir "$folder" ".$folder" ;; esac
done
mount --rbind tmp /tmp
cd /

if [ "$name" = login ]; then
    munged --foreground --socket "$cluster/munge/socket" --key-file "$cluster/munge/key" \
        --pid-file /run/munged.pid --seed-file /run/munged.seed &
    until [ -S "$cluster/munge/socket" ]; do kill -0 $!; sleep 0.01; done
    mkdir /run/sshd
    /usr/sbin/sshd -D -e &
    exec slurmctld -D
fi

# Slurm makes its cgroups at the root, so it gets a root of its own, below the cgroup that runs the tests.
for controller in freezer memory; do
    root=/sys/fs/cgroup/$controller$(sed -n "s/^[0-9]*:$controller://p" /proc/self/cgroup)/$cgroup
    mkdir "$root"
    echo 0 > "$root/cgroup.procs"
done
exec unshare --cgroup sh -ec '
umount --recursive /sys/fs/cgroup
mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
for controller in freezer memory; do mount --mkdir -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller; done
exec slurmd -D'
