"""The pip build: the Python package, and the ROS messages by way of CMake. colcon does not read this file."""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Distribution, Extension, find_namespace_packages, setup
from setuptools.command.build_ext import build_ext

NAME = "sensor_sim"
STAND_INS = "sensor_sim_stand_ins"
dependencies = runpy.run_path("scripts/dependencies.py")
ROS = dependencies["choose_ros"]()

# ROS opens type support by bare file name, which finds a library that is already loaded.
PRELOAD = """\
import ctypes as _ctypes
from pathlib import Path as _Path

for _library in _Path(__file__).parents[1].glob("lib*__rosidl_typesupport*_c.so"):
    _ctypes.CDLL(str(_library))
"""


def ros_environment() -> dict[str, str]:
    """The variables under which CMake finds ROS and its generators."""
    if ROS != "sourced":
        import ament_package

        prefix = str(Path(ament_package.__file__).parents[4])
        return dict(os.environ, AMENT_PREFIX_PATH=prefix, CMAKE_PREFIX_PATH=prefix)
    # pip's build isolation replaces PYTHONPATH, and with it the way to ROS's Python packages.
    prefixes = os.environ["AMENT_PREFIX_PATH"]
    site = f"lib/python{sysconfig.get_python_version()}/site-packages"
    python_path = os.pathsep.join(str(Path(prefix, site)) for prefix in prefixes.split(os.pathsep))
    return dict(os.environ, PYTHONPATH=python_path, CMAKE_PREFIX_PATH=prefixes)


def build_interfaces(source: str, prefix: Path, package: Path) -> None:
    """Install the ROS package at `source` under `prefix`, and copy its Python messages, whole, into `package`."""
    environment = ros_environment()
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_FLAGS_RELEASE": "-O1 -DNDEBUG -s",
        "CMAKE_INSTALL_PREFIX": prefix,
        "CMAKE_INSTALL_RPATH": "$ORIGIN",
        "Python3_EXECUTABLE": sys.executable,
        "BUILD_TESTING": "OFF",
        "SENSOR_SIM_PIP_BUILD": "ON",
    }
    shutil.rmtree(prefix, ignore_errors=True)
    with tempfile.TemporaryDirectory() as build:
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        subprocess.check_call(["cmake", "-S", source, "-B", build, "-GNinja", *definitions], env=environment)
        subprocess.check_call(["cmake", "--build", build, "--target", "install"], env=environment)

    generated = next(prefix.glob(f"lib/python*/*-packages/{package.name}"))
    for kind in ("msg", "srv"):
        if (generated / kind).is_dir():
            shutil.rmtree(package / kind, ignore_errors=True)
            shutil.copytree(generated / kind, package / kind, ignore=shutil.ignore_patterns("*.c", "__pycache__"))
            (package / kind / "__init__.py").write_text(PRELOAD + (generated / kind / "__init__.py").read_text())
    for library in [*generated.glob("*.so"), *prefix.glob("lib/*_c.so"), *prefix.glob("lib/*_py.so")]:
        (package / library.name).unlink(missing_ok=True)  # a running node may have it mapped
        shutil.copy(library, package)


class BuildMessages(build_ext):
    def run(self) -> None:
        prefix = Path(self.build_temp, NAME).resolve()
        build_interfaces(".", prefix, Path("." if self.editable_mode else self.build_lib, NAME))
        # With these, the environment is a ROS prefix in which `ros2 run` and `ros2 launch` find the package.
        files = [file for pattern in (f"lib/{NAME}/*", "share/**/*") for file in prefix.glob(pattern) if file.is_file()]
        self.distribution.data_files[:] = [(str(f.parent.relative_to(prefix)), [os.path.relpath(f)]) for f in files]
        if ROS != "sourced":
            self.build_tf2_stand_in()

    def build_tf2_stand_in(self) -> None:
        """tf2_msgs has no wheel. Ours comes last on sys.path, through a .pth file, so that a real one always wins."""
        root = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        package = root / STAND_INS / "tf2_msgs"
        build_interfaces("scripts/tf2_msgs", Path(self.build_temp, "tf2_msgs").resolve(), package)
        (package / "__init__.py").touch()
        (root / f"{STAND_INS}.pth").write_text(f"{STAND_INS}\n")


class DistributionWithData(Distribution):
    has_data = Distribution.has_data_files  # editable installs skip data_files without this


setup(
    packages=find_namespace_packages(include=[f"{NAME}*"], exclude=[f"{NAME}.msg", f"{NAME}.srv", "*.__pycache__"]),
    package_data={"": ["*", "*.*/**/*"]},  # a folder with a dot in its name is not found as a package
    exclude_package_data={"": ["*.so"]},  # those of an editable install
    include_package_data=False,
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
    ],
    ext_modules=[] if ROS == "none" else [Extension(f"{NAME}._messages", [])],
    cmdclass={"build_ext": BuildMessages},
    distclass=DistributionWithData,
    setup_requires=dependencies["build_requirements"](ROS),
    install_requires=dependencies["CORE"],
    extras_require=dependencies["extras"](ROS),
)
