# shellcheck shell=bash disable=SC2154 # guest.sh writes the settings
# In the guest: wires up the rails, runs the command, reports its status and powers off.
set -e
# shellcheck source=/dev/null
source /run/settings
export PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin HOME=/tmp

add_rail() {
    ip -batch - <<<"link add rail$1 mtu 9000 type veth peer name port$1 mtu 9000
        link set port$1 master switch up
        link set rail$1 up
        addr add 198.18.0.$(($1 + 1))/24 dev rail$1"
    rdma link add "rxe$1" type rxe netdev "rail$1"
}

/run/busybox mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=mmap share "$share"
cd "$share"
ulimit -l unlimited
ip link set lo up
# Both ends of a cable are local, so accept our own addresses and answer ARP for each link.
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
ip link add switch up type bridge
for ((rail = 0; rail < rails; rail++)); do
    add_rail $rail
done

exec 3>/dev/ttyS1
stty raw <&3
status=0
"${command[@]}" </dev/null >&3 2>&3 3>&- || status=$?
stty raw <&3 # This waits until the output has drained.
sync
echo $status >/dev/ttyS2
/run/busybox poweroff -f
