"""Checks requirements.json: every requirement is there, and every test that it names exists.

A test is named `FILE::FUNCTION`, with FILE relative to crates/, or `make TARGET` for a check that
`make test` runs. A test may be ignored for what it needs, but CI must run one of each requirement.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def protocol_ids() -> set[str]:
    """The IDs in the ledger that the virtio-accel crate publishes."""
    command = ["cargo", "metadata", "--format-version=1", "--filter-platform=host-tuple"]
    packages = json.loads(subprocess.check_output(command))["packages"]
    manifest = next(p["manifest_path"] for p in packages if p["name"] == "virtio-accel")
    ledger = Path(manifest).with_name("conformance") / "v1.0/requirements.json"
    return {entry["id"] for entry in json.loads(ledger.read_text())["requirements"]}


def attributes(test: str, checks: list[str]) -> str | None:
    """What stands between a test's `#[test]` and its name, if there is such a test."""
    if test.startswith("make "):
        return "" if test.removeprefix("make ") in checks else None
    file, _, function = test.partition("::")
    path = Path("crates", file)
    pattern = rf"#\[test\]\s*((?:#\[[^\n]*\]\s*)*)(?:pub )?fn {re.escape(function)}\("
    found = re.search(pattern, path.read_text()) if path.is_file() else None
    # CI installs the tools, and runs those tests.
    return found[1].replace('#[ignore = "needs test tools"]', "") if found else None


def problems(file: dict[str, Any], checks: list[str]) -> Iterator[str]:
    for entry in file["contracts"] + file["protocol"]:
        tests = {test: attributes(test, checks) for test in entry["tests"]}
        if all(marks is None or "#[ignore" in marks for marks in tests.values()):
            yield f"no test that always runs holds: {entry['promise']}"
        for test, marks in tests.items():
            if marks is None:
                yield f"no such test: {test}"
            elif re.search(r'#\[ignore(?! = "needs )', marks):
                yield f"too long for CI: {test}"

    listed = Counter(i for entry in file["protocol"] + file["not_binding"] for i in entry["ids"])
    published = protocol_ids()
    yield from (f"{i} is not mapped" for i in sorted(published - set(listed)))
    yield from (f"{i} is not a published requirement" for i in sorted(set(listed) - published))
    yield from (f"{i} is listed {times} times" for i, times in listed.items() if times > 1)


def main() -> None:
    file = json.loads(Path("requirements.json").read_text())
    if found := list(problems(file, checks=sys.argv[1:])):
        sys.exit("\n".join(f"requirements.json: {problem}" for problem in found))
    mapped = sum(len(entry["ids"]) for entry in file["protocol"])
    print(f"{len(file['contracts'])} contracts and {mapped} protocol requirements have their tests")


if __name__ == "__main__":
    main()
