"""Boots QEMU guests that run a graph on `xdna-accel serve`, and compares with `xdna-accel run`.

demo    one guest, one run
check   two guests side by side; one is paused, killed mid-job and rebooted along the way
"""

import argparse
import re
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import qemu
import vm_tools

FRAME_BYTES = 16 << 20

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
stop() {{ echo "guest: $1"; stty sane; reboot -f; }}
# The output files must equal the host's in every byte.
check() {{
    rm -rf /out
    xdna-guest-run --device-id {device_id} --out /out "$@" || stop FAILED
    for file in /expected/*; do cmp $file /out/${{file##*/}} || stop FAILED; done
    echo "guest: every element equals the result of xdna-accel run"
}}
{steps}
stop PASSED
"""

# The killed program resets nothing, so its objects and its job are live when the next one starts.
KILL_MID_JOB = """
: > /log
xdna-guest-run --device-id {device_id} --out /out --repeat 1000000 {arguments} 2> /log &
until grep -q running /log; do kill -0 $! || stop FAILED; usleep 10000; done
usleep 50000
kill -KILL $!
wait
"""


@dataclass
class Setup:
    binaries: Path
    tools: vm_tools.Tools
    work: Path
    device_id: int
    device: str

    def accel(self, *arguments: str | Path) -> None:
        subprocess.run([self.binaries / "xdna-accel", *arguments], check=True)

    def prepare(self, graph: Path) -> tuple[dict[str, bytes], str, str]:
        """The guest's files, and its arguments to run the graph and to run the artifact."""
        root = self.work / "root"
        saves: list[str | Path] = ["--save-inputs", root / "in", "--out", root / "expected"]
        self.accel("run", graph, "--device", "sim", "--verify", *saves)
        weights: list[str | Path] = []
        if graph.stat().st_size > FRAME_BYTES:
            weights = ["--weights", root / "weights.npy"]
        else:
            (root / "graph.tosa").write_bytes(graph.read_bytes())
        self.accel("compile", graph, "-o", root / "graph.xdna", *weights)

        files = {str(f.relative_to(root)): f.read_bytes() for f in root.rglob("*") if f.is_file()}
        program = self.binaries / "xdna-guest-run"
        files["bin/xdna-guest-run"] = program.read_bytes()
        files["bin/busybox"] = self.tools.busybox.read_bytes()
        for library in re.findall(r"/(\S+) \(", vm_tools.output("ldd", program)):
            files[library] = Path("/", library).read_bytes()
        inputs = " ".join(f"/in/input-{n}.npy" for n in range(len(list(root.glob("in/*")))))
        artifact = f"/graph.xdna {inputs}" + (" /weights.npy" if weights else "")
        return files, artifact if weights else f"/graph.tosa {inputs}", artifact

    def boot(self, name: str, files: dict[str, bytes], steps: str, boots: int, pause: bool) -> None:
        """Boots a guest, with a device of its own, until it has passed `boots` times."""
        initrd, npu, monitor = (self.work / f"{name}.{kind}" for kind in ["cpio", "npu", "monitor"])
        init = INIT.format(device_id=self.device_id, steps=steps)
        initrd.write_bytes(qemu.initramfs(files | {"init": init.encode()}))
        options = [
            *["-bios", "qboot.rom", *qemu.accelerator(npu, self.device)],
            *["-monitor", f"unix:{monitor},server=on,wait=off"],
            *["-kernel", str(self.tools.kernel), "-initrd", str(initrd)],
            *["-append", f"{qemu.CONSOLE} hugepages=10"],
        ]

        def answer(line: str) -> bool:
            if pause and line.startswith("running"):
                pause_briefly(monitor)
            return False

        with qemu.serving(self.binaries, npu):
            qemu.boot(name, self.tools, 512, options, answer, boots)


def pause_briefly(monitor: Path) -> None:
    """A pause stops the ring just as a reset does, and must release nothing."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(120)
        connection.connect(str(monitor))
        connection.sendall(b"stop\ninfo status\ncont\ninfo status\n")
        replies = (line for line in connection.makefile("rb") if b"VM status" in line)
        if b"paused" not in next(replies) or b"running" not in next(replies):
            sys.exit("QEMU did not pause and resume")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["demo", "check"])
    parser.add_argument("graph", type=Path)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--device", default=qemu.BLOCK_DEVICE, help="QEMU's -device argument")
    parser.add_argument("--device-id", type=int, default=2, help="the virtio ID that it has")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as work:
        tools = vm_tools.find(args.cache)
        setup = Setup(args.binaries, tools, Path(work), args.device_id, args.device)
        files, graph, artifact = setup.prepare(args.graph)
        if args.mode == "demo":
            setup.boot("vm", files, f"check {graph}", boots=1, pause=False)
            return
        kill = KILL_MID_JOB.format(device_id=args.device_id, arguments=artifact)
        # Each boot ends with a killed program too, so the reboot has objects to release.
        rough = f"check --repeat 2 {graph}\n{kill}\ncheck {artifact}\n{kill}"
        with ThreadPoolExecutor() as pool:
            guests = [
                pool.submit(setup.boot, "first", files, rough, boots=2, pause=True),
                pool.submit(setup.boot, "second", files, f"check {graph}", boots=1, pause=False),
            ]
            for guest in guests:
                guest.result()


if __name__ == "__main__":
    main()
