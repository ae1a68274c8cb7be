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
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Tools:
    qemu: list[str]
    kernel: Path
    busybox: Path


@dataclass
class Headers:
    """What a module for the guest's kernel is built against."""

    build: Path
    makefile: Path


def output(*command: str | Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.check_output(command, text=True, env=environment)


def missing_for(package: str) -> list[str]:
    """The package and what apt would bring with it, but for the C library, which must match ours."""
    plan = output("apt-get", "--simulate", "--no-install-recommends", "install", package)
    names = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
    return [name for name in names if not re.match(r"libc6|libc-", name)]


def dependencies(package: str, pattern: str) -> list[str]:
    return re.findall(rf"Depends: ({pattern}\S+)", output("apt-cache", "depends", package))


def unpack(packages: list[str], folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        download = ["apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", *packages]
        subprocess.run(download, cwd=work, check=True)
        for archive in work.glob("*.deb"):
            subprocess.run(["dpkg", "--extract", archive, work / "tree"], check=True)
        (work / "tree").rename(folder)


def fetch(folder: Path, packages: Callable[[], list[str]]) -> None:
    if folder.exists():
        return
    print(f"Unpacking the test guest's tools into {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        unpack(packages(), folder)
    except (subprocess.CalledProcessError, IndexError):
        # The package lists are absent, or name versions that the archive has dropped.
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        subprocess.run([*sudo, "apt-get", "-qq", "update"], check=False)
        unpack(packages(), folder)


def find(cache: Path) -> Tools:
    """QEMU is the command in $QEMU, or else the one on PATH, or else Debian's, unpacked.

    $GUEST_KERNEL names another of Debian's kernel metapackages.
    """
    qemu = shlex.split(os.environ.get("QEMU") or shutil.which("qemu-system-x86_64") or "")
    folder = cache / ("guest" if qemu else "guest-and-qemu")
    fetch(folder, lambda: ["busybox-static", *([] if qemu else missing_for("qemu-system-x86"))])
    if not qemu:
        libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu", "usr/lib"]
        path = ":".join(str(folder / library) for library in libraries)
        qemu = ["env", f"LD_LIBRARY_PATH={path}", str(folder / "usr/bin/qemu-system-x86_64")]
        for firmware in ["usr/share/qemu", "usr/share/seabios"]:
            qemu += ["-L", str(folder / firmware), "-L", f"/{firmware}"]
    kernel = cache / os.environ.get("GUEST_KERNEL", "linux-image-cloud-amd64")
    fetch(kernel, lambda: [dependencies(kernel.name, "linux-image-")[0]])
    return Tools(qemu, next(kernel.glob("boot/vmlinuz-*")), next(folder.glob("**/bin/busybox")))


def headers(tools: Tools, cache: Path) -> Headers:
    package = tools.kernel.name.replace("vmlinuz", "linux-headers")
    folder = cache / package
    fetch(folder, lambda: [package, *dependencies(package, "linux-(?:headers|kbuild)-")])
    return Headers(folder / "usr/src" / package, next(folder.glob("usr/src/*-common/Makefile")))
