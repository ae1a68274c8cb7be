"""Boots a guest under QEMU, with software emulation and no network, and serves it a device."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import vm_tools

BLOCK_DEVICE = "vhost-user-blk-pci,chardev=npu,num-queues=1,disable-legacy=on"
CONSOLE = "console=ttyS0 quiet no_timer_check"
# Seconds. Only a hang takes so long.
PATIENCE = 900


def initramfs(files: dict[str, bytes]) -> bytes:
    """A cpio archive, as in Linux's Documentation/driver-api/early-userspace/buffer-format.rst."""
    folders = sorted({str(folder) for name in files for folder in Path(name).parents} - {"."})
    entries = [(folder, 0o40755, b"") for folder in folders]
    entries += [(name, 0o100755, data) for name, data in files.items()]
    archive = bytearray()
    for inode, (name, mode, data) in enumerate([*entries, ("TRAILER!!!", 0, b"")]):
        fields = [inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in [header.encode(), data]:
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)


def disk(root: Path, image: Path) -> Path:
    """An ext4 file system that holds a folder."""
    mebibytes = int(vm_tools.output("du", "-sm", root).split()[0]) * 5 // 4 + 256
    command = ["/sbin/mke2fs", "-q", "-t", "ext4", "-d", str(root), str(image), f"{mebibytes}M"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return image


def real_disk(image: Path, properties: str) -> list[str]:
    drive = f"if=none,id={image.stem},format=raw,file={image}"
    return ["-drive", drive, "-device", f"virtio-blk-pci,drive={image.stem},{properties}"]


def accelerator(socket: Path, device: str) -> list[str]:
    return ["-chardev", f"socket,id=npu,path={socket}", "-device", device]


@contextlib.contextmanager
def serving(binaries: Path, socket: Path, log: Path | None = None) -> Iterator[None]:
    """With a `log`, the device writes every command there."""
    command = [str(binaries / "xdna-accel"), "serve", "--device", "sim", "--socket", str(socket)]
    # Emulated guests can keep the host busy enough to slow a compile many times over.
    command += ["--compile-time", "100"]
    environment = os.environ | ({"XDNA_ACCEL_LOG": "debug"} if log else {})
    with (
        log.open("w") if log else contextlib.nullcontext() as stderr,
        subprocess.Popen(command, stderr=stderr, env=environment) as device,
    ):
        try:
            while not socket.exists() and device.poll() is None:
                time.sleep(0.01)
            yield
        finally:
            device.terminate()
    if device.returncode != 0 or socket.exists():
        sys.exit(f"the device did not stop cleanly: status {device.returncode}")


def boot(
    name: str,
    tools: vm_tools.Tools,
    mebibytes: int,
    options: list[str],
    answer: Callable[[str], bool] = lambda _: False,
    boots: int = 1,
) -> None:
    """Shows a guest's console until it has passed `boots` times.

    `answer` is given each line, and says whether the guest waits for one in return.
    """
    command = [
        *shlex.split(f"timeout --foreground {PATIENCE}"),
        *tools.qemu,
        *shlex.split(f"-accel tcg -M q35,memory-backend=ram -m {mebibytes}"),
        *shlex.split(f"-object memory-backend-memfd,id=ram,size={mebibytes}M,share=on"),
        *shlex.split("-nodefaults -nic none -display none -serial stdio"),
        *options,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
        assert qemu.stdin and qemu.stdout
        try:
            for raw in qemu.stdout:
                line = raw.decode(errors="replace").strip()
                print(f"[{name}] {line}", flush=True)
                if answer(line):
                    os.write(qemu.stdin.fileno(), b"\n")
                boots -= "guest: PASSED" in line
                if boots == 0 or "guest: FAILED" in line or "Kernel panic" in line:
                    break
        finally:
            qemu.terminate()
    if boots > 0:
        sys.exit(f"the guest {name!r} failed")
