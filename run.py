"""Set up a virtual environment beside this file, then run the example, the tests or the linters in it."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TASKS = {
    "example": ("examples", [["python", "-m", "examples.rand"]]),
    "tests": ("test", [["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]]),
    "lint": ("test", [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]]),
}


def environment(extra: str) -> Path:
    """The environment's Python, with the extra installed. Installs again only when pyproject.toml changes."""
    folder = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = folder / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Installing into {folder} ...", flush=True)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"], cwd=ROOT, check=True)
        stamp.write_bytes(wanted)
    return python


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on, as in: tests -m slow")
    options = parser.parse_args()
    extra, commands = TASKS[options.task]
    python = environment(extra)
    commands = [[python.with_name(tool), *arguments] for tool, *arguments in commands]
    return max(abs(subprocess.call([*command, *options.arguments], cwd=ROOT)) for command in commands)


if __name__ == "__main__":
    sys.exit(main())
