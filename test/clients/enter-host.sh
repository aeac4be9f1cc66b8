#!/bin/sh
# Usage: enter-host.sh ADDRESS COMMAND...
# What ssh would do for a host of cluster.sh: runs COMMAND there, in a fresh environment.
address=$1
shift
exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME="$HOME" ip netns exec "$address" \
    unshare --uts sh -c "hostname host${address##*.} && $*"
