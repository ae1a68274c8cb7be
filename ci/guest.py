"""Boots Debian's kernel with the guest module, and has a user run models on `xdna-accel serve`.

The guest's part is in guest/steps.sh. With --python it also runs Python and ONNX Runtime, which
this interpreter must have.
"""

import argparse
import importlib.util
import json
import lzma
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import qemu
import vm_tools
from onnx import TensorProto, helper, numpy_helper

SOURCE = Path(__file__).parent.parent
SCRIPTS = SOURCE / "ci/guest"
# In the order that they need each other. A kernel may have some built in.
MODULES = "virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk"
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
SUBMIT, POLL, READ = 0x500, 0x501, 0x203
MOST_COMMANDS, MOST_BYTES = 6, 4096


def build_module(headers: vm_tools.Headers, work: Path) -> Path:
    folder = shutil.copytree(SOURCE / "guest", work / "module")
    make = ["make", "--silent", f"-C{headers.build}", f"-f{headers.makefile}", f"M={folder}"]
    # Type information would need pahole.
    settings = ["CC=gcc", "W=1", "KCFLAGS=-Werror", "CONFIG_DEBUG_INFO_BTF_MODULES="]
    subprocess.run([*make, *settings, "modules"], check=True)
    return folder / "xdna_guest.ko"


def check_header() -> None:
    """Holds the C declarations to layout.json, as a test holds Rust's."""
    lines = ["#include <stddef.h>", '#include "virtio_accel.h"']
    pinned = json.loads((SOURCE / "layout.json").read_text())["guest_ioctls"]
    for name in ["va_exchange", "va_info"]:
        facts = {
            name.upper(): pinned[name]["number"],
            f"sizeof(struct {name})": pinned[name]["size"],
        }
        for field, offset in pinned[name]["offsets"].items():
            facts[f"offsetof(struct {name}, {field})"] = offset
        lines += [f'_Static_assert({what} == {value}, "");' for what, value in facts.items()]
    command = ["gcc", *WARNINGS, "-fsyntax-only", f"-I{SOURCE}/guest", "-xc", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


def write_models(folder: Path, args: argparse.Namespace) -> None:
    for name in ["fp8_matmul.tosa", "softmax.tosa"]:
        shutil.copy(SOURCE / "examples" / name, folder)
    matmul = (SOURCE / "examples/fp8_matmul.mlir").read_text()
    (folder / "long.mlir").write_text(re.sub(r"<1x\d+x\d+x", "<1x2048x2048x", matmul))
    # Its weights are larger than a frame.
    weights = np.random.default_rng(0).normal(size=(512, 512)).astype("f4") / 32
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Relu", ["h"], ["y"])]
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [8, 512])] for name in "xy")
    graph = helper.make_graph(nodes, "layer", x, y, [numpy_helper.from_array(weights, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(model, folder / "model.onnx")
    if args.model:
        shutil.copytree(args.model, folder / "language-model")
    else:
        (folder / "language-model").mkdir()
        seeded = args.binaries / "examples/seeded_folder"
        subprocess.run([seeded, folder / "language-model"], check=True)


def copy_python(root: Path) -> None:
    library = root / "python/lib" / Path(sysconfig.get_path("stdlib")).name
    unused = shutil.ignore_patterns("test", "tests", "site-packages", "config-*", "*.opt-*", "_tk*")
    shutil.copytree(sysconfig.get_path("stdlib"), library, ignore=unused)
    for package in ["numpy", "ml_dtypes", "onnxruntime", "xdna_accel"]:
        found = importlib.util.find_spec(package)
        assert found and found.origin, package
        folder = Path(found.origin).parent
        for own in filter(Path.exists, [folder, folder.with_suffix(".libs")]):
            shutil.copytree(own, library / own.name, ignore=unused)
    (root / "python/bin").mkdir()
    shutil.copy(sys.executable, root / "python/bin/python3")


def make_disk(tools: vm_tools.Tools, work: Path, args: argparse.Namespace) -> Path:
    root = work / "root"
    for folder in ["bin", "etc", "lib", "lib64", "work"]:
        (root / folder).mkdir(parents=True)
    shutil.copy(build_module(vm_tools.headers(tools, args.cache), work), root)
    shutil.copy(SCRIPTS / "steps.sh", root)
    shutil.copy(tools.busybox, root / "bin")
    shutil.copy(args.binaries / "xdna-accel", root / "bin")
    build = ["gcc", *WARNINGS, f"-I{SOURCE}/guest", "-o", f"{root}/bin/ioctls"]
    subprocess.run([*build, SCRIPTS / "ioctls.c"], check=True)
    if args.python:
        copy_python(root)
    programs = [*root.glob("bin/[xi]*"), *root.glob("python/bin/*"), *root.rglob("*.so")]
    needed = vm_tools.output("ldd", *programs)
    for library in map(Path, set(re.findall(r"(/\S+) \(0x", needed))):
        if not library.is_relative_to(root):
            shutil.copy(library, root / ("lib64" if library.name.startswith("ld-") else "lib"))

    write_models(root / "work", args)
    for script in ["work.sh", "work.py"] if args.python else ["work.sh"]:
        shutil.copy(SCRIPTS / script, root / "work")
    path = f"PATH={args.binaries}:{Path(sys.executable).parent}:$PATH"
    subprocess.run(f"{path} sh work.sh sim expected", shell=True, cwd=root / "work", check=True)
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    return qemu.disk(root, work / "root.img")


def make_initramfs(tools: vm_tools.Tools, work: Path) -> Path:
    files = {"init": (SCRIPTS / "init.sh").read_bytes(), "bin/busybox": tools.busybox.read_bytes()}
    for order, name in enumerate(MODULES.split()):
        for path in tools.kernel.parent.parent.glob(f"**/drivers/*/{name}.ko*"):
            packed = path.read_bytes()
            files[f"modules/{order}.ko"] = (
                lzma.decompress(packed) if path.suffix == ".xz" else packed
            )
    (work / "initrd").write_bytes(qemu.initramfs(files))
    return work / "initrd"


def commands(log: str) -> list[tuple[int, int, int]]:
    """Each opcode that the device has served, with the bytes of its request and its response."""
    found = re.findall(r"opcode (0x\w+): (\d+) bytes in, (\d+) out", log)
    return [(int(opcode, 16), int(sent), int(answered)) for opcode, sent, answered in found]


def check_token(log: str) -> None:
    """Counts the last token of `generate`: from after one reading of logits to the next."""
    served = commands(max(log.split("\nreset: "), key=lambda part: part.count(f"{SUBMIT:#06x}")))
    *_, before, last = (at for at, command in enumerate(served) if command[0] == READ)
    token, logits = served[before + 1 : last + 1], served[last][2] - 16
    polls = sum(command[0] == POLL for command in token)
    moved = sum(sent + answered for _, sent, answered in token) - logits
    print(f"A token: {len(token) - polls} commands and {polls} polls, {moved} bytes and its logits")
    if len(token) - polls > MOST_COMMANDS or moved > MOST_BYTES:
        sys.exit(f"the limits are {MOST_COMMANDS} commands and {MOST_BYTES} bytes")


def boot(tools: vm_tools.Tools, work: Path, args: argparse.Namespace) -> None:
    disk, log, seen = make_disk(tools, work, args), work / "serve.log", 0
    (work / "second.img").write_bytes(bytes(1 << 20))
    options = [
        *["-smp", "2", "-cpu", "max", "-device", "intel-iommu"],
        *qemu.real_disk(disk, "addr=1"),
        *qemu.accelerator(work / "npu", f"{qemu.BLOCK_DEVICE},queue-size=256,addr=2"),
        *qemu.real_disk(work / "second.img", "addr=3,serial=real-disk"),
        *["-kernel", str(tools.kernel), "-initrd", str(make_initramfs(tools, work))],
        *["-append", f"{qemu.CONSOLE} intel_iommu=on"],
    ]

    def answer(line: str) -> bool:
        """The guest waits after the lines that only the host's log can follow up."""
        nonlocal seen
        if "starting a long job" in line:
            seen = len(log.read_text())
            check_token(log.read_text())
            deadline = time.monotonic() + qemu.PATIENCE
            while not any(command[0] == POLL for command in commands(log.read_text()[seen:])):
                if time.monotonic() > deadline:
                    sys.exit("the long job never started")
                time.sleep(0.05)
            seen = len(log.read_text())
        elif (
            "killed it" in line and "busy or lost, and is opened anew" not in log.read_text()[seen:]
        ):
            sys.exit("the killed program's job and objects were not released")
        return "starting a long job" in line or "killed it" in line

    with qemu.serving(args.binaries, work / "npu", log):
        qemu.boot("guest", tools, 2048, options, answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--python", action="store_true")
    parser.add_argument("--model", type=Path, help="a language model's folder, for a seeded one")
    args = parser.parse_args()
    check_header()
    with tempfile.TemporaryDirectory() as work:
        boot(vm_tools.find(args.cache), Path(work), args)


if __name__ == "__main__":
    main()
