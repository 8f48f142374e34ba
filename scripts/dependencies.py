"""What sensor_sim needs from PyPI. Read by setup.py and make_venv.py; run it to see which ROS a build would use."""

import os
import platform
import shutil
import sys
from importlib.metadata import distributions

CORE = [
    "numpy>=1.26",
    "numba>=0.61,<0.69",  # the compiler stands on its internals: raise the bound after testing
    "usd-core>=25.5; platform_machine != 'aarch64' or python_version > '3.10'",
    "usd-exchange; platform_machine == 'aarch64' and python_version == '3.10'",  # the OpenUSD that JetPack 6 can get
    "rosbags>=0.11,<0.12",
    "mcap>=1.2,<2",
    "trimesh>=4.6",
    "pycollada>=0.8",
    "xacro>=2",
    "pyyaml",
    "pillow",
    "tqdm",
]
NUMBA_CUDA = ">=0.30,<0.31"
ROS_RUNTIME = ["rclpy[fastrtps]", "sensor-msgs", "nav-msgs", "diagnostic-msgs", "visualization-msgs"]
# The wheels of ROS under-declare what generating messages needs.
ROS_GENERATORS = [
    "rclpy[fastrtps]",
    "sensor-msgs",
    "rosidl-default-generators",
    "rosidl-core-generators",
    "ament-cmake",
    "ament-package",
    "ament-cmake-include-directories",
]
ROS_GENERATORS_BY_DISTRO = {
    "jazzy": ["ament-cmake-ros", "ament-cmake-gmock", "ament-cmake-gtest", "ament-cmake-pytest", "python-cmake-module"],
    "kilted": ["ament-cmake-ros-core"],
}


def choose_ros() -> str:
    """Where ROS comes from: "sourced" (the shell's), "jazzy" or "kilted" (wheels), or "none"."""
    if choice := os.environ.get("SENSOR_SIM_ROS"):
        choices = ["sourced", *ROS_GENERATORS_BY_DISTRO, "none"]
        if choice not in choices:
            sys.exit(f"SENSOR_SIM_ROS is {choice!r}; it must be one of {', '.join(choices)}")
        return choice
    if os.environ.get("ROS_VERSION") == "2":
        return "sourced"
    for distro in ROS_GENERATORS_BY_DISTRO:
        if any(distributions(name=f"ros-{distro}-rclpy")):
            return distro
    has_wheels = (sys.platform, platform.machine()) == ("linux", "x86_64") and sys.version_info < (3, 14)
    return "jazzy" if has_wheels and shutil.which("c++") else "none"


def ros_wheels(ros: str, names: list[str]) -> list[str]:
    """The wheels of these ROS packages. There are none beside a sourced ROS, whose libraries they would shadow."""
    return [f"ros-{ros}-{name}" for name in names] if ros in ROS_GENERATORS_BY_DISTRO else []


def build_requirements(ros: str) -> list[str]:
    """What compiling the messages needs."""
    if ros == "none":
        return []
    generators = ros_wheels(ros, ROS_GENERATORS + ROS_GENERATORS_BY_DISTRO.get(ros, []))
    tools = [name for name in ("cmake", "ninja") if not shutil.which(name)]
    return [*tools, *generators, "numpy", "catkin_pkg"] if generators else tools


def extras(ros: str) -> dict[str, list[str]]:
    """The optional dependencies. `ros` follows the build, as compiled messages work with one distribution only."""
    numpy_for_cuda = "numpy<2.5"  # numba-cuda calls np.row_stack
    dask = ["dask[distributed]"]
    mujoco = ["mujoco>=3.2"]
    maps = ["laspy[lazrs]>=2.5", "python-neo-lzf"]
    gymnasium = ["gymnasium>=1.1"]
    view = ["rerun-sdk>=0.47,<0.48"]  # its interface changes with each release: raise the bound after looking
    return {
        "ros": ros_wheels(ros, ROS_RUNTIME),
        "cuda12": ["cupy-cuda12x>=13.3", f"numba-cuda[cu12]{NUMBA_CUDA}", numpy_for_cuda],
        "cuda13": ["cupy-cuda13x>=13.6", f"numba-cuda[cu13]{NUMBA_CUDA}", numpy_for_cuda],
        "ptx": [f"numba-cuda[cu13]{NUMBA_CUDA}", numpy_for_cuda],  # lets the tests compile CUDA kernels with no GPU
        "dask": dask,
        "gymnasium": gymnasium,
        "maps": maps,
        "mujoco": mujoco,
        "view": view,
        "test": [
            "pytest>=7",
            "pytest-xdist",
            "psutil",
            "scipy>=1.8",
            "opencv-python-headless>=4.8",
            "ruff~=0.17.0",
            "mypy~=2.5.0",
            "import-linter>=2.15",
            "velodyne-decoder>=3.1",
            "hydra4>=0.2",
            *maps,
            *mujoco,
            *dask,
            *view,
            *gymnasium,
        ],
        "fidelity": [*maps, "velodyne-decoder>=3.1", "dpkt>=1.9.8"],  # ouster-sdk pins an older rosbags than ours
        "bench": ["mitsuba>=3.9", "open3d", "embreex>=4.4", "mujoco-lidar>=0.3.5", "stonesoup>=1.9", "psutil"],
    }


if __name__ == "__main__":
    print(choose_ros())
