#!/bin/sh
# Usage: own-network.sh COMMAND...
# Runs COMMAND with a loopback of its own, so that tests which run side by side share no port.
exec unshare --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
