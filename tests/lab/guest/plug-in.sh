# Plug a new network namespace into the lab's bridge, then boot $2 in namespaces of its own.
# Usage: plug-in.sh "ADDRESS..." SCRIPT ARGUMENT..., from the host's folder.
addresses=$1
shift

ip link add eth0 type veth peer name "veth$$" netns 1
nsenter --target 1 --net ip link set "veth$$" master br0 up
{
    # As on EC2, eth0 has the private address alone. The host answers for the public one all the same.
    echo "address add ${addresses%% *}/16 dev eth0"
    for address in ${addresses#"${addresses%% *}"}; do echo "address add $address/32 dev lo"; done
    echo link set lo up
    echo link set eth0 up
} | ip -batch -
nft --file firewall.nft

echo plugged in
exec unshare --mount --uts --ipc --pid --fork --mount-proc --kill-child tini -- sh -e "$@" >&2
