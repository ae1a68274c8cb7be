"""Checks that every command in the manual is run, here or by a make target. Checks its links too.

Commands stand in `sh` fences, or after `$ ` in `console` fences.

- `make TARGET` must name a target.
- `xdna-accel ...` is run, page by page, in a folder that has examples/. It must succeed, unless it
  ends in `# exit N`.
- Any other fence follows a line `<!-- make TARGET -->`. That target's recipes, or the scripts that
  they name, must contain each command's program, subcommand and flags.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

FENCE = r"(?:^<!-- make (\S+) -->\n+)?^ *```(\w*)\n(.*?)^ *```"
LOOKS_LIKE_A_COMMAND = r"(\$ )?(xdna-accel|xdna-guest-run|make|cargo) "


def commands(language: str, body: str) -> list[str]:
    lines = [line.strip() for line in body.replace("\\\n", " ").splitlines()]
    if language == "console":
        return [line[2:] for line in lines if line.startswith("$ ")]
    if language in ("sh", "bash", "shell"):
        return [line for line in lines if line and not line.startswith("#")]
    return [line for line in lines if not language and re.match(LOOKS_LIKE_A_COMMAND, line)]


@cache
def recipes() -> dict[str, str]:
    """Each target's rule, as it is written."""
    text = "".join(path.read_text() for path in [Path("Makefile"), *Path("ci").glob("*.mk")])
    variables = dict(re.findall(r"^(\w+) *[:?]?= *(.*)", text, re.MULTILINE))
    rules: dict[str, str] = {}
    for names, rule in re.findall(r"^([a-z][\w -]*):(?!=)(.*(?:\n\t.*)*)", text, re.MULTILINE):
        used = [variables.get(name, "") for name in re.findall(r"\$\((\w+)\)", rule)]
        for name in names.split():
            rules[name] = " ".join([rules.get(name, ""), rule, *used])
    return rules


def words_run_by(target: str) -> set[str]:
    text = recipes()[target]
    # First the scripts that the rule names, and then what those import, or run in a guest.
    scripts, imports, in_guests = r"[\w./-]+\.(?:sh|py)\b", r"\nimport (\w+)", r"guest/\w+\.sh"
    for pattern, place in [(scripts, "{}"), (imports, "ci/{}.py"), (in_guests, "ci/{}")]:
        paths = [Path(place.format(name)) for name in re.findall(pattern, text)]
        text += "".join(path.read_text() for path in paths if path.exists())
    return set(re.findall(r"[\w-]+", text))


def problems(command: str, target: str, folder: Path) -> Iterator[str]:
    words = [
        w for w in shlex.split(command, comments=True) if not re.match(r"[A-Z_0-9]+=|sudo$", w)
    ]
    if not words:
        return
    program = Path(words[0]).name
    if program == "make":
        yield from (f"there is no target {w}" for w in words[1:] if w not in recipes())
    elif target and target not in recipes():
        yield f"there is no target {target}"
    elif target:
        named = [program, *words[1:2]] if program in ("xdna-accel", "cargo") else [program]
        flags = [word.split("=")[0] for word in words if re.match(r"--?[a-zA-Z]", word)]
        if absent := sorted(set(named + flags) - words_run_by(target)):
            yield f"make {target} does not use {' '.join(absent)}"
    elif program == "xdna-accel":
        status = int((re.findall(r"# exit (\d+)", command) or [0])[0])
        done = subprocess.run(
            ["sh", "-c", command], check=False, cwd=folder, input=b"", capture_output=True
        )
        if done.returncode != status:
            yield f"exit {done.returncode}: {done.stderr.decode(errors='replace').strip()}"
    else:
        yield "nothing runs it; name the target that does, as <!-- make TARGET -->"


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page: Path, prose: str) -> Iterator[str]:
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        is_inside = target.resolve().is_relative_to(Path.cwd().resolve())
        if not (is_inside and target.exists()) or (anchor and anchor not in anchors(target)):
            yield f"{page}: the link to {name}#{anchor} leads nowhere"
    if "../shared" in prose:
        yield f"{page}: a user's clone lacks ../shared"


def main() -> None:
    os.environ["PATH"] = sys.argv[1] + os.pathsep + os.environ["PATH"]
    count, failures = 0, []
    for page in [*Path().glob("*.md"), *sorted(Path("docs").rglob("*.md"))]:
        with tempfile.TemporaryDirectory() as name:
            shutil.copytree("examples", Path(name, "examples"))
            os.environ["XDG_CACHE_HOME"] = str(Path(name, "cache"))
            text, flags = page.read_text(), re.MULTILINE | re.DOTALL
            for target, language, body in re.findall(FENCE, text, flags):
                for command in commands(language, body):
                    count += 1
                    found = problems(command, target, Path(name))
                    failures += [f"{page}: {command}\n    {problem}" for problem in found]
            prose = re.sub(FENCE, "", text, flags=flags)
            failures += broken_links(page, prose)
            for line in re.findall(rf"^    {LOOKS_LIKE_A_COMMAND}", prose, re.MULTILINE):
                failures.append(f"{page}: put the indented {line[1]} command in a fence")
            for target in re.findall(r"`make ([a-z][\w-]*)", prose):
                if target not in recipes():
                    failures.append(f"{page}: there is no target {target}")
    if failures or count == 0:
        sys.exit("\n".join(failures) or "the manual has no commands")
    print(f"all {count} commands in the manual are run")


if __name__ == "__main__":
    main()
