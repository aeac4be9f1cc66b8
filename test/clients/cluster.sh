#!/bin/bash
# Usage: unshare --net --mount cluster.sh ADDRESS,... COMMAND...
# Makes a network namespace for each address in one /24, joins them with a bridge that is .254,
# and runs COMMAND beside the bridge. All of it ends with COMMAND. enter-host.sh logs in to them.
set -euo pipefail
IFS=, read -ra addresses <<<"${1:?usage: cluster.sh ADDRESS,... COMMAND...}"

if [ -n "$(ip -oneline address)" ] || [ /proc/self/ns/mnt -ef /proc/$PPID/ns/mnt ]; then
    echo "cluster.sh: refusing to change a network that is in use; start it under unshare --net --mount" >&2
    exit 1
fi

mount -t tmpfs tmpfs /run # where `ip netns` keeps its names
ip link set lo up
ip link add switch up type bridge
ip address add "${addresses[0]%.*}.254/24" dev switch

for address in "${addresses[@]}"; do
    port=port${address##*.}
    ip netns add "$address"
    ip link add "$port" up master switch type veth peer name eth0 netns "$address"
    ip -netns "$address" address add "$address/24" dev eth0
    ip -netns "$address" link set eth0 up
    ip -netns "$address" link set lo up
done

exec "${@:2}"
