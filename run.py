"""Set up a virtual environment beside this file, then run the example, the tests or the linters in it."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TASKS = {
    "example": ("examples", [["python", "-m", "examples.delays"]]),
    "tests": ("test", [["pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]]),
    "lint": ("test", [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]]),
}


def lowest_versions() -> list[str]:
    """A pin at the lower bound of each package that users install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needs = [*project["dependencies"], *extras["dask"], *extras["plots"], *extras["examples"]]
    return [f"{found[1]}=={found[2]}" for need in needs if (found := re.match(r"(.+?)>=([\d.]+)", need))]


def environment(extra: str, lowest: bool = False) -> Path:
    """The environment's Python, with the extra installed. Installs again only when pyproject.toml changes."""
    folder = ROOT / f".venv-{sys.version_info.major}.{sys.version_info.minor}{'-lowest' * lowest}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = folder / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Installing into {folder} ...", flush=True)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        packages = ["--editable", f".[{extra}]", *(lowest_versions() if lowest else [])]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], cwd=ROOT, check=True)
        stamp.write_bytes(wanted)
    return python


def provide_driver(python: Path) -> None:
    """The PoCL on PyPI cannot compile for the newest CPUs, such as Zen 5. conda-forge's can."""
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda and subprocess.call([python, "-m", "ppl", "devices"], cwd=ROOT, stdout=subprocess.DEVNULL):
        folder = ROOT / ".venv-pocl"
        vendors = folder / "etc" / "OpenCL" / "vendors"
        if not vendors.exists():
            print(f"Installing conda-forge's PoCL into {folder} ...", flush=True)
            subprocess.run([conda, "create", "-qy", "-p", folder, "-c", "conda-forge", "pocl-cpu"], check=False)
        os.environ["OCL_ICD_VENDORS"] = str(vendors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lowest", action="store_true", help="use the oldest supported version of each dependency")
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on, as in: tests -m slow")
    options = parser.parse_args()
    extra, commands = TASKS[options.task]
    python = environment(extra, options.lowest)
    if options.task != "lint":
        provide_driver(python)
    commands = [[python.with_name(tool), *arguments] for tool, *arguments in commands]
    return max(abs(subprocess.call([*command, *options.arguments], cwd=ROOT)) for command in commands)


if __name__ == "__main__":
    sys.exit(main())
