# Runs once a whole Debian system has booted: the packages as a user gets them.
set -u
stop() { echo "guest: $1"; sleep 60; }
must() { "$@" || { journalctl --no-pager -n 20 -u 'xdna-accel@*'; stop "FAILED: $*"; }; }
soon() { for _ in $(seq 300); do "$@" && return; sleep 0.2; done; must "$@"; }
property() { systemctl show --value -p "$2" "xdna-accel@$1"; }
owner() { stat -c %u "/proc/$(property "$1" MainPID)"; }
has_restarted() { [ "$(property alice NRestarts)" = 1 ] && [ "$(property alice SubState)" = running ]; }

# udev has loaded the module that DKMS built, and applied the rule.
soon test -c /dev/virtio-accel0
udevadm settle
must test "$(stat -c '%G %a' /dev/virtio-accel0)" = 'render 660'
must test "$(ls /sys/block | grep -c vd)" = 1
useradd --groups render user
must runuser -u user -- xdna-accel doctor
must runuser -u user -- xdna-accel run /usr/share/xdna-accel/examples/fp8_matmul.tosa --device virtio

# The host's unit, here on the simulator.
mkdir -p /etc/xdna-accel
echo 'OPTIONS="--buffer-quota 4GiB"' > /etc/xdna-accel/bob.conf
must systemctl start xdna-accel@alice xdna-accel@bob
for name in alice bob; do
    soon test -S /run/xdna-accel/$name/socket
    must test "$(stat -c '%G %a' /run/xdna-accel/$name/socket)" = 'kvm 770'
    echo "xdna-accel@$name runs as user $(owner $name)"
done
must test "$(owner alice)" -gt 0 -a "$(owner bob)" -gt 0 -a "$(owner alice)" != "$(owner bob)"
must grep -q 4GiB "/proc/$(property bob MainPID)/cmdline"
must test "$(systemctl show --value -p ExecMainExitTimestampMonotonic modprobe@amdxdna)" -lt "$(property alice ExecMainStartTimestampMonotonic)"
property alice After | grep -q modprobe@amdxdna || stop 'FAILED: it is not ordered after the driver'

killed=$(date +%s)
kill -KILL "$(property alice MainPID)"
soon has_restarted
must test $(($(date +%s) - killed)) -ge 5
soon test -S /run/xdna-accel/alice/socket
must systemctl stop xdna-accel@alice xdna-accel@bob
must test "$(property bob Result)" = success

must dpkg --remove xdna-guest-dkms
must test -z "$(find /lib/modules -name 'xdna_guest*')"
stop PASSED
