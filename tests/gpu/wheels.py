"""Gathers what a GPU host's PyTorch image lacks into one archive, on a machine that has a network."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each is fetched without its dependencies, in the version of constraints.txt.
PACKAGES = (
    *("msgspec", "platformdirs", "polars", "polars-runtime-32", "pyzmq", "zstandard", "chardet"),
    *("textual", "plotext", "linkify-it-py", "mdit-py-plugins"),
    *("diffusers", "importlib_metadata", "lazy-importer"),
    *("stable_baselines3", "gymnasium", "Farama-Notifications"),
)
_NEWEST_GLIBC_MINOR = 28


def bundle_for(python, machine):
    return ROOT / ".gpu-wheels" / f"python{python}-{machine}.tar.xz"


def checkout_environment(packages):
    """Unpacks the gathered wheels into `packages`. They and the checkout come before the host's own packages."""
    bundle = bundle_for(f"{sys.version_info.major}.{sys.version_info.minor}", os.uname().machine)
    if bundle.exists():
        with tarfile.open(bundle) as archive:
            archive.extractall(packages, filter="data")
    else:
        print(f"There is no {bundle.relative_to(ROOT)}, so only this Python's own packages are used.")
    paths = [ROOT, ROOT / "agents", packages, *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def main():
    parser = argparse.ArgumentParser(prog="python3 -m tests.gpu.wheels", description=__doc__)
    parser.add_argument("more", nargs="*", metavar="PACKAGE", help="further packages that the host lacks")
    parser.add_argument("--python", default="3.12", help="the host's Python version")
    parser.add_argument("--machine", default="x86_64", help="what `uname -m` prints on the host")
    arguments = parser.parse_args()
    # pip matches a manylinux tag exactly, so each older one must be named too.
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, _NEWEST_GLIBC_MINOR + 1))]
    bundle = bundle_for(arguments.python, arguments.machine)
    with tempfile.TemporaryDirectory() as packages:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", packages]
        command += [
            "--only-binary=:all:",
            "--python-version",
            arguments.python,
            "--constraint",
            ROOT / "constraints.txt",
        ]
        command += [f"--platform={tag}_{arguments.machine}" for tag in tags]
        if subprocess.run([*command, *PACKAGES, *arguments.more], check=False).returncode:
            return "pip could not fetch the wheels; see its message above."
        bundle.parent.mkdir(exist_ok=True)
        # A quarter smaller than the wheels themselves, which are zip files.
        with tarfile.open(bundle.with_suffix(".part"), "w:xz", preset=2) as archive:
            archive.add(packages, ".")
    bundle.with_suffix(".part").replace(bundle)
    print(f"{bundle.relative_to(ROOT)}: {bundle.stat().st_size / 2**20:.1f} MiB. Copy it to the host with the tree.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
