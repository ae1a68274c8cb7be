"""Finds QEMU, a kernel and BusyBox for the test guest, unpacking Debian's where needed.

Nothing is installed: Debian's QEMU can conflict with a newer qemu-utils, and a kernel package would
change how the host boots.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Tools:
    qemu: list[str]
    kernel: Path
    busybox: Path


def output(*command: str | Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.check_output(command, text=True, env=environment)


def missing_for(package: str) -> list[str]:
    """The package and what apt would bring with it, but for the C library, which must match ours."""
    plan = output("apt-get", "--simulate", "--no-install-recommends", "install", package)
    names = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
    return [name for name in names if not re.match(r"libc6|libc-", name)]


def current_kernel() -> str:
    depends = output("apt-cache", "depends", "linux-image-cloud-amd64")
    return str(re.findall(r"Depends: (linux-image-\S+)", depends)[0])


def unpack(packages: list[str], folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *packages]
        subprocess.run(download, cwd=work, check=True)
        for archive in work.glob("*.deb"):
            subprocess.run(["dpkg", "--extract", archive, work / "tree"], check=True)
        (work / "tree").rename(folder)


def fetch(folder: Path, with_qemu: bool) -> None:
    def attempt() -> None:
        qemu = missing_for("qemu-system-x86") if with_qemu else []
        unpack([current_kernel(), "busybox-static", *qemu], folder)

    print(f"Unpacking the test guest's tools into {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        attempt()
    except (subprocess.CalledProcessError, IndexError):
        # The package lists are absent, or name versions that the archive has dropped.
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        subprocess.run([*sudo, "apt-get", "-qq", "update"], check=False)
        attempt()


def find(cache: Path) -> Tools:
    """QEMU is the command in $QEMU, or else the one on PATH, or else Debian's, unpacked."""
    qemu = shlex.split(os.environ.get("QEMU") or shutil.which("qemu-system-x86_64") or "")
    folder = cache / ("guest" if qemu else "guest-and-qemu")
    if not folder.exists():
        fetch(folder, with_qemu=not qemu)
    if not qemu:
        libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu", "usr/lib"]
        path = ":".join(str(folder / library) for library in libraries)
        qemu = ["env", f"LD_LIBRARY_PATH={path}", str(folder / "usr/bin/qemu-system-x86_64")]
        for firmware in [folder / "usr/share/qemu", Path("/usr/share/qemu")]:
            qemu += ["-L", str(firmware)]
    kernel = next(folder.glob("boot/vmlinuz-*"))
    return Tools(qemu, kernel, next(folder.glob("**/bin/busybox")))
