import os
import re
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
TF_MESSAGE_HASH = "RIHS01_e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087"


@pytest.fixture
def dependencies(monkeypatch):
    monkeypatch.delenv("SENSOR_SIM_ROS", raising=False)
    return runpy.run_path(str(ROOT / "scripts/dependencies.py"))


def test_pip_and_colcon_give_one_version():
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == version


def test_the_test_extra_names_psutil_which_the_tests_import(dependencies):
    assert "psutil" in dependencies["extras"]("none")["test"]


def test_no_ros_wheel_is_installed_beside_a_sourced_ros(dependencies, monkeypatch):
    monkeypatch.setenv("ROS_VERSION", "2")
    ros = dependencies["choose_ros"]()
    names = dependencies["build_requirements"](ros) + dependencies["extras"](ros)["ros"]
    assert ros == "sourced"
    assert not [name for name in names if name.startswith("ros-")]


def test_the_ros_extra_is_of_the_distribution_that_the_messages_are_built_for(dependencies, monkeypatch):
    monkeypatch.setenv("SENSOR_SIM_ROS", "kilted")
    ros = dependencies["choose_ros"]()
    names = dependencies["build_requirements"](ros) + dependencies["extras"](ros)["ros"]
    assert {name.split("-")[1] for name in names if name.startswith("ros-")} == {"kilted"}


def test_a_new_package_or_data_folder_reaches_the_sdist_and_its_wheel_unlisted(tmp_path):
    pytest.importorskip("setuptools", "70.1")
    source = tmp_path / "source"
    for name in ("sensor_sim", "msg", "resource", "scripts"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "*.so"))
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "package.xml", "README.md"):
        shutil.copy(ROOT / name, source)
    new = {f"sensor_sim/{name}" for name in ("sonar/__init__.py", "sonar/a/b.py", "demo/new-meshes/v1.0/crate.obj")}
    for name in new:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).touch()

    def build(kind, folder):
        script = f"from setuptools import build_meta; build_meta.build_{kind}({str(tmp_path)!r})"
        environment = os.environ | {"SENSOR_SIM_ROS": "none"}
        subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)

    build("sdist", source)
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "unpacked")
    build("wheel", next((tmp_path / "unpacked").iterdir()))
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    assert names >= {*new, "sensor_sim/demo/street.usda", "sensor_sim/wire/definitions/IdTable.msg"}
    assert not [name for name in names if name.startswith(("sensor_sim/msg/", "sensor_sim/srv/"))]


@pytest.mark.parametrize(("choice", "verdict"), [("jazzy", "1 error"), (None, "1 error"), ("none", "1 skipped")])
def test_the_node_s_tests_fail_without_the_messages_unless_ros_was_declined(ros, tmp_path, choice, verdict):
    (tmp_path / "unbuilt.py").write_text("import sys; sys.modules['sensor_sim.srv'] = None")
    environment = {name: value for name, value in ros.child_environment().items() if name != "SENSOR_SIM_ROS"}
    environment |= {"SENSOR_SIM_ROS": choice} if choice else {}
    test = f"{__file__}::test_the_messages_import_without_the_simulators_dependencies"
    command = sys.executable, "-m", "pytest", "-p", "unbuilt", "-p", "no:cacheprovider", test
    assert (
        verdict
        in subprocess.run(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, check=False).stdout
    )


def test_the_messages_import_without_the_simulators_dependencies(ros):
    script = "import sys; sys.modules.update(pxr=None, numba=None, rosbags=None); import sensor_sim.msg, sensor_sim.srv"
    subprocess.run([sys.executable, "-c", script], env=ros.child_environment(), check=True)


def test_the_tf2_stand_in_is_the_real_type_and_yields_to_an_installed_one(ros, probe, tmp_path):
    probe.node.create_publisher(ros.TFMessage, "/tf", 1)
    (offer,) = probe.until(lambda: probe.node.get_publishers_info_by_topic("/tf"))
    assert offer.topic_type_hash.value.hex() == TF_MESSAGE_HASH.removeprefix("RIHS01_")

    (tmp_path / "tf2_msgs").mkdir()
    (tmp_path / "tf2_msgs/__init__.py").write_text("print('real')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    assert subprocess.check_output([sys.executable, "-c", "import tf2_msgs"], env=environment) == b"real\n"
