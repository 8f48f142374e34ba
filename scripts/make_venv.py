"""Make a virtual environment that holds sensor_sim's dependencies. The Makefile and colcon builds both call this."""

import argparse
import ctypes.util
import importlib.metadata
import os
import subprocess
import sys
import venv
from pathlib import Path

import dependencies


def choose_cuda() -> str:
    """The CUDA extra to install, or "none". CUDA 12 runs on newer drivers too, and on more cards than 13."""
    choice = os.environ.get("SENSOR_SIM_CUDA") or ("cuda12" if ctypes.util.find_library("cuda") else "none")
    if choice not in ("cuda12", "cuda13", "none"):
        sys.exit(f"SENSOR_SIM_CUDA is {choice!r}; it must be cuda12, cuda13 or none")
    return choice


def list_requirements(ros: str, names: list[str]) -> list[str]:
    cuda = choose_cuda()
    if cuda != "none":
        names = [*names, cuda]
    elif "test" in names:
        names = [*names, "ptx"]
    groups = dependencies.extras(ros) | {"build": ["setuptools>=70.1", *dependencies.build_requirements(ros)]}
    requirements = dependencies.CORE + [requirement for name in names for requirement in groups[name]]
    if ros == "sourced":  # ROS's compiled messages need the major version of NumPy that they were built with
        requirements.append(f"numpy=={importlib.metadata.version('numpy').partition('.')[0]}.*")
    return requirements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the environment, which is made if it does not exist")
    parser.add_argument("extras", nargs="*", help="extras of the package, or `build` for what builds it")
    arguments = parser.parse_args()

    ros = dependencies.choose_ros()
    directory: Path = arguments.directory
    if not (directory / "pyvenv.cfg").exists() or not (directory / "bin/pip").exists():
        venv.create(directory, system_site_packages=ros == "sourced", symlinks=True, with_pip=True)
        (directory / "COLCON_IGNORE").touch()

    requirements = list_requirements(ros, arguments.extras)
    installed = directory / "sensor_sim_requirements.txt"  # so that later builds need no network
    if not installed.exists() or not set(requirements) <= set(installed.read_text().splitlines()):
        pip = [directory / "bin/python", "-m", "pip", "install", "--quiet", "--prefer-binary"]
        pip += ["--no-compile"] * ("test" in arguments.extras)  # the tests import a small part of their tools
        print(f"Installing sensor_sim's dependencies into {directory}", flush=True)
        for wanted in (["pip>=23.1"], requirements):  # Python 3.10 brings a pip that can backtrack without end
            if status := subprocess.run([*pip, *wanted], check=False).returncode:
                sys.exit(status)
        installed.write_text("\n".join(requirements) + "\n")


if __name__ == "__main__":
    main()
