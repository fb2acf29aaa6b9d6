"""Check that the package and its extras install without a compiler on each supported Python and platform.

    python tests/wheels.py [quick]

It resolves the dependencies with uv, and installs nothing. `quick` takes only the oldest and the newest Python.
"""

import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from uv import find_uv_bin

# It is found before the threads start, since the first use of `sysconfig` is not safe among threads.
UV = find_uv_bin()
PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"
CLASSIFIERS = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]["classifiers"]
PYTHONS = [line.split()[-1] for line in CLASSIFIERS if line.startswith("Programming Language :: Python :: 3.")]
if sys.argv[1:] == ["quick"]:
    PYTHONS = [PYTHONS[0], PYTHONS[-1]]
SYSTEMS = ["apple-darwin", "pc-windows-msvc", "manylinux_2_28", "unknown-linux-musl"]
TARGETS = [(python, f"{cpu}-{system}") for python in PYTHONS for system in SYSTEMS for cpu in ("x86_64", "aarch64")]


def resolve(python, platform, *options, pins=""):
    command = [UV, "pip", "compile", PYPROJECT, "--extra=postgres", "--extra=otel", *options]
    command += ["--python", sys.executable, "--python-version", python, "--python-platform", platform]
    command += ["--quiet", "--no-header", "--no-annotate"]
    return subprocess.run(command, input=pins, capture_output=True, encoding="utf-8", check=True).stdout


def problem_of(target):
    try:
        # A plain install takes the newest release of each dependency, even if only an older one has a wheel.
        newest = resolve(*target)
        resolve(*target, "--only-binary=:all:", "--constraints=-", pins=newest)
    except subprocess.CalledProcessError as error:
        return error.stderr
    return None


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        problems = dict(zip(TARGETS, pool.map(problem_of, TARGETS), strict=True))
    failures = [f"Python {python} on {platform}: {text}" for (python, platform), text in problems.items() if text]
    print(f"{len(TARGETS) - len(failures)} of {len(TARGETS)} combinations install from wheels.")
    sys.exit("\n".join(failures) if failures or not TARGETS else 0)
