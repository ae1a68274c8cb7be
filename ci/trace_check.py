"""Checks that Perfetto's trace processor opens a trace whole, and finds the report's layers in it.

Usage: trace_check.py XDNA_ACCEL FOLDER [GRAPH]. FOLDER holds a build of Perfetto's UI.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

# The processor counts what it cannot use, such as slices that overlap, and goes on.
QUERY = """select json_object(
    'problems', (select json_group_array(name) from stats
                 where value > 0 and severity in ('error', 'data_loss')),
    'slices', (select count(*) from slice),
    'layers', (select json_group_array(json_array(name, extract_arg(arg_set_id, 'args.cycles')))
               from (select slice.name, slice.arg_set_id from slice
                     join thread_track on track_id = thread_track.id join thread using (utid)
                     where thread.name = 'layers' order by ts)))"""


def main() -> None:
    program, tools = sys.argv[1], Path(sys.argv[2])
    graph = sys.argv[3] if sys.argv[3:] else "examples/fp8_linear.tosa"
    engine = next(tools.rglob("engine_bundle.js")).parent
    with tempfile.TemporaryDirectory() as folder:
        trace, report = Path(folder, "trace.json"), Path(folder, "report.json")
        flags = ["--device", "sim", "--no-fuse", "--trace", str(trace), "--report", str(report)]
        subprocess.run([program, "run", graph, *flags], check=True)
        script = Path(__file__).with_name("perfetto_query.mjs")
        found = json.loads(subprocess.check_output(["node", script, engine, trace, QUERY]))
        events = json.loads(trace.read_text())["traceEvents"]
        layers = json.loads(report.read_text())["layers"]
    wanted = {
        "problems": [],
        "slices": sum(event["ph"] == "X" for event in events),
        "layers": [[layer["name"], layer["cycles"]] for layer in layers],
    }
    if found != wanted or not layers:
        sys.exit(f"Perfetto found {found},\nand the run has {wanted}")
    print(f"Perfetto {engine.name} read {found['slices']} slices, with {len(layers)} layers")


if __name__ == "__main__":
    main()
