"""Set up .venv if need be, then open the first notebook (`lab`) or run the tests (`test`)."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
COMMANDS = {
    "lab": ("local,lab", ["jupyterlab", "notebooks/01-first-steps.ipynb"]),
    "test": ("test", ["pytest"]),
}


def install(extras: str) -> None:
    stamp = VENV / f"installed-{extras}"
    wanted = (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True)
    print("Installing into .venv. This takes a few minutes, once.", flush=True)
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "-e", f".[{extras}]"], cwd=ROOT, check=True)
    stamp.write_bytes(wanted)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="passed on to JupyterLab or pytest")
    args = parser.parse_args()
    extras, command = COMMANDS[args.command]
    install(extras)
    if args.command == "lab" and hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container
        command = [*command, "--allow-root"]
    # Kernels start as `python`, which has to be the one in .venv.
    path = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    return subprocess.call([PYTHON, "-m", *command, *args.rest], cwd=ROOT, env={**os.environ, "PATH": path})


if __name__ == "__main__":
    sys.exit(main())
