"""Run the demo, the tests or the linters from a clone, with nothing installed but Python 3.11 or later.

    python3 scripts/run.py demo | test | lint | benchmark [ARGUMENTS...]

It keeps an environment in .venv, and installs into it again whenever pyproject.toml has changed.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".venv"
BIN = HOME / ("Scripts" if os.name == "nt" else "bin")
# Each platform has a cache of its own, since mypy discards a cache that was made for another.
TYPE_CHECKS = [
    ["mypy", "--platform", platform, "--cache-dir", f".mypy_cache/{platform}"]
    for platform in ("linux", "darwin", "win32")
]
# The tests wait as much as they work, so they run on more workers than a small machine has cores.
JOBS = {
    "demo": ([], [["onceward", "demo"]]),
    "test": (["test"], [["pytest", "-q", "-n", "4", "--dist", "worksteal"]]),
    "lint": (["test", "lint"], [["ruff", "check"], ["ruff", "format", "--check"], *TYPE_CHECKS, ["lint-imports"]]),
    "benchmark": (["test"], [["python", "benchmarks/run.py"]]),
}


def run(*words):
    path = os.pathsep.join([str(BIN), os.environ.get("PATH", "")])
    # The tests start thousands of processes. With no bytecode cached, each would compile the whole source again.
    environment = os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    if status := subprocess.call([BIN / words[0], *words[1:]], cwd=ROOT, env=environment):
        sys.exit(status)


def install(extras):
    wanted = (ROOT / "pyproject.toml").read_bytes()
    stamps = [HOME / f"installed-{part}" for part in ("package", *extras)]
    if all(stamp.exists() and stamp.read_bytes() == wanted for stamp in stamps):
        return
    print(f"Installing into {HOME} ...", file=sys.stderr)
    if not any(BIN.glob("pip*")):
        venv.create(HOME, with_pip=True)
    package = f".[{','.join(extras)}]" if extras else "."
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", package)
    for stamp in stamps:
        stamp.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Onceward needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    extras, commands = JOBS[sys.argv[1]]
    install(extras)
    for command in commands:
        run(*command, *sys.argv[2:])
