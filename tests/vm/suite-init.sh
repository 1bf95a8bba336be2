#!/bin/bash
# The first process of the guest that runs tests/e2e. The checkout is on the second disk.
export PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /dev/pts /dev/shm
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/0 /dev/stdin
ln -s /proc/self/fd/1 /dev/stdout
ln -s /proc/self/fd/2 /dev/stderr
modprobe -a fuse overlay virtio_pci virtio_blk virtio_console
mount /dev/vda /checkout
ip link set lo up
hostname localhost
cd /checkout && setsid -w bash ./run </dev/null 2>&1 | cat
echo o >/proc/sysrq-trigger
sleep 60
