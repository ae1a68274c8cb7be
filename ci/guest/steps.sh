# Runs in the guest as root, which only loads the module and starts a user's commands.
set -u
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp
printf 'root:x:0:0::/:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\nother:x:1001:1001::/tmp:/bin/sh\n' > /etc/passwd
printf 'render:x:44:user\n' > /etc/group
cd /work

node=/dev/virtio-accel0
stop() { echo "guest: $1"; stty sane; reboot -f; }
must() { "$@" || stop "FAILED: $*"; }
soon() { for _ in $(seq 6000); do "$@" && return; usleep 50000; done; stop "FAILED: never $*"; }
as() { su "$1" -c "PATH=/bin:/python/bin PYTHONHOME=/python exec $2"; }
says() { words=$1; shift; "$@" 2>&1 | tee /dev/console | grep -q -e "$words" || stop "FAILED: no '$words' from $*"; }
# What the udev rule does.
admit() { soon test -c $node; chgrp render $node; chmod 660 $node; }
disks() { test "$(cd /sys/block && echo vd*)" = "$1"; }
answers() { says 'The virtio device answers' as user 'xdna-accel doctor'; }
replug() { echo 1 > "/sys/bus/pci/devices/0000:00:$1.0/remove" && echo 1 > /sys/bus/pci/rescan; }

says 'modprobe xdna_guest' as user 'xdna-accel run fp8_matmul.tosa --device virtio'
must disks 'vda vdb vdc'
must insmod /xdna_guest.ko
must disks 'vda vdc'
admit
says 'usermod -aG render' as other 'xdna-accel run fp8_matmul.tosa'
must as user /bin/ioctls

must as user 'sh work.sh virtio /tmp/out'
must diff -r /tmp/out expected
echo 'guest: as a user who is not root, every result has the same bytes as on the host'
must test "$(awk '/commands/ { print $2 + $3 }' /proc/interrupts)" -gt 0

# The simulator would take minutes over this.
su user -c 'exec /bin/xdna-accel run long.mlir' &
echo 'guest: starting a long job'
read -r _
says 'One process at a time' as user 'xdna-accel doctor'
rmmod xdna_guest && stop 'FAILED: the module was unloaded while in use'
kill -KILL $!
wait
echo 'guest: killed it'
read -r _
says 'device virtio' as user 'xdna-accel run softmax.tosa --verify'

# A device that goes while it is open, and comes back. The real disk beside it must stay a disk.
exec 3<> $node
must replug 02
exec 3>&-
must replug 03
admit
must test "$(head -c 9 /sys/bus/pci/devices/0000:00:03.0/virtio*/block/*/serial)" = real-disk
answers

# Not in the short form: on a busy machine the alarm could ring before the guest sleeps.
if [ -e work.py ]; then
    must sh -c 'echo +5 > /sys/class/rtc/rtc0/wakealarm && echo mem > /sys/power/state'
    answers
fi

must rmmod xdna_guest
must test ! -e $node
must insmod /xdna_guest.ko
admit
answers
must rmmod xdna_guest

dmesg | grep -E 'WARNING:|BUG:|Oops|does not answer' && stop 'FAILED: the kernel complained'
stop PASSED
