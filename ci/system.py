"""Installs the Debian packages in a whole system, and boots it. Needs root.

The guest's part is in guest/system.sh: DKMS, udev, and the host's systemd unit.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import qemu
import vm_tools

SCRIPTS = Path(__file__).parent
SYSTEM = "systemd-sysv udev dkms initramfs-tools linux-image-cloud-amd64 linux-headers-cloud-amd64"
UNIT = """
[Unit]
After=multi-user.target

[Service]
ExecStart=/bin/sh /system.sh
StandardOutput=tty
StandardError=tty
TTYPath=/dev/ttyS0
"""


def inside(root: Path, commands: str) -> None:
    """The mount exists only in this namespace, so removing the tree cannot reach through it."""
    script = 'mount -t proc proc "$1/proc" && exec chroot "$1" sh -euc "$2"'
    settings = ["DEBIAN_FRONTEND=noninteractive", "PATH=/usr/sbin:/usr/bin:/sbin:/bin"]
    command = ["unshare", "--mount", "env", *settings, "sh", "-c", script, "-", str(root), commands]
    subprocess.run(command, check=True)


def base_system(cache: Path) -> Path:
    kept = cache / "debian-system"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=cache) as work:
            root = Path(work, "root")
            subprocess.run([SCRIPTS / "debian-tree.sh", root, "kmod"], check=True)
            install = f"apt-get -qq install --no-install-recommends {SYSTEM}"
            inside(root, f"apt-get -qq update && {install} && apt-get clean")
            root.rename(kept)
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()
    tools = vm_tools.find(args.cache)
    with tempfile.TemporaryDirectory() as name:
        work, root = Path(name), Path(name, "root")
        subprocess.run(["cp", "--archive", base_system(args.cache), root], check=True)
        subprocess.run([SCRIPTS / "package.sh", args.binaries, root / "packages"], check=True)
        shutil.copy(SCRIPTS / "guest/system.sh", root)
        (root / "etc/systemd/system/check.service").write_text(UNIT)
        inside(root, "apt-get -qq install /packages/*.deb")
        image = qemu.disk(root, work / "root.img")
        identity = vm_tools.output("/sbin/blkid", "-o", "value", "-s", "UUID", image).strip()
        units = "systemd.wants=check.service systemd.mask=serial-getty@ttyS0.service"
        # The accelerator comes first, so the initramfs looks for its root there too.
        options = [
            *["-smp", "2", *qemu.accelerator(work / "npu", f"{qemu.BLOCK_DEVICE},queue-size=256")],
            *qemu.real_disk(image, "bootindex=1"),
            *["-kernel", str(next(root.glob("boot/vmlinuz-*")))],
            *["-initrd", str(next(root.glob("boot/initrd.img-*")))],
            *["-append", f"{qemu.CONSOLE} root=UUID={identity} rw {units}"],
        ]
        with qemu.serving(args.binaries, work / "npu"):
            qemu.boot("system", tools, 2048, options)


if __name__ == "__main__":
    main()
