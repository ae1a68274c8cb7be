#!/bin/busybox sh
# The guest's first process. As in any distribution, virtio_blk is loaded before all else, for the root disk.
/bin/busybox mkdir -p /dev /root
/bin/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /bin/busybox insmod "$module"; done
/bin/busybox mount -t ext4 /dev/vda /root
exec /bin/busybox switch_root /root /bin/busybox sh /steps.sh
