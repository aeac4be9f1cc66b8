#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It makes the host's files its root, and hands over to job.sh.
set -e
/bin/busybox --install -s /bin
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order

mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t devtmpfs dev /host/dev
mkdir /host/dev/shm
for folder in /scratch /host/run /host/dev/shm; do
    mount -t tmpfs tmp $folder
done
ln -s /proc/self/fd /host/dev/fd
# An empty /tmp would hide a tree that is built there.
mkdir -m 1777 /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host/tmp,upperdir=/scratch/upper,workdir=/scratch/work tmp /host/tmp

cp /job.sh /settings /bin/busybox /host/run
exec switch_root /host /bin/bash /run/job.sh
