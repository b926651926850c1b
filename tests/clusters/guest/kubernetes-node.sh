# Boot a node: containerd and a kubelet, which see a cgroup and a /var/lib of their own.
# Usage: kubernetes-node.sh PROGRAMS NAME ADDRESS LABELS CGROUP PAUSE_ARCHIVE, from the host's folder.
programs=$1 name=$2 address=$3 labels=$4 cgroup=$5 pause=$6
hierarchies=$(cut -d: -f2 /proc/self/cgroup)

# The kubelet makes its cgroups at the root. So move into a new one, and start again with that as the root.
if [ -z "${IN_CGROUP:-}" ]; then
    for hierarchy in $hierarchies; do
        parent=/sys/fs/cgroup/${hierarchy#name=}$(grep ":$hierarchy:" /proc/self/cgroup | cut -d: -f3-)
        mkdir "$parent/$cgroup"
        if [ "$hierarchy" = cpuset ]; then
            for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" > "$parent/$cgroup/$file"; done
        fi
        echo $$ > "$parent/$cgroup/cgroup.procs"
    done
    IN_CGROUP=1 exec unshare --cgroup sh -e "$0" "$@"
fi
umount --recursive /sys
mount -t sysfs sysfs /sys
mount -t tmpfs cgroups /sys/fs/cgroup
for hierarchy in $hierarchies; do
    case $hierarchy in
        name=*) options=none,$hierarchy ;;
        *) options=$hierarchy ;;
    esac
    mount --mkdir -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${hierarchy#name=}"
done

mkdir lib log
mount --bind lib /var/lib
mount --bind log /var/log
mount --bind hosts /etc/hosts
mount -t tmpfs run /run
mount --make-rshared /

# The kubelet rewrites these machine-wide settings unless they already read as it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" > "$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

# The node answers for its pods' addresses on the lab's bridge, so nobody needs a route to them.
echo 1 > /proc/sys/net/ipv4/conf/eth0/proxy_arp
echo 0 > /proc/sys/net/ipv4/neigh/eth0/proxy_delay
hostname "$name"
echo booted

export PATH="$programs:$PATH" HOME="$PWD" KUBECONFIG="$PWD/kubeconfig"
containerd --config containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
ctr --namespace k8s.io images import "$pause"
until kubectl get --raw /readyz > /dev/null 2>&1; do sleep 0.5; done
exec kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip "$address" --node-labels "$labels"
