import os
import pwd
from types import SimpleNamespace

import pytest

from sensor_sim.compute import kernels, open_backend
from sensor_sim.compute.kernels import Kernel

KERNEL = Kernel(open_backend, False, 1, 1, True)


def load(compiled, target="target"):
    return KERNEL.machine_code(target, lambda: compiled)


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The cache's only file."""
    monkeypatch.setenv("SENSOR_SIM_CACHE", str(tmp_path))
    load(b"first" * 20)
    assert load(b"second") == b"first" * 20
    (only,) = tmp_path.iterdir()
    return only


@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_a_truncated_file_is_compiled_again(file, kept_bytes):
    os.truncate(file, kept_bytes)
    assert [load(b"second"), load(b"third")] == [b"second"] * 2


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0, 0o644), (0o077, 0o600)])
def test_others_may_read_a_file_as_the_umask_says_but_never_write_it(file, umask, mode):
    file.unlink()
    previous = os.umask(umask)
    load(b"code")
    os.umask(previous)
    assert file.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("mode", [0o664, 0o646])
def test_a_file_that_others_may_write_is_not_run(file, mode, caplog):
    file.chmod(mode)
    assert [load(b"second"), load(b"third")] == [b"second"] * 2
    assert "another user could have written" in caplog.text


def test_another_user_s_file_is_not_run(file, monkeypatch):
    if os.geteuid() == 0:
        os.chown(file, 54321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert load(b"second") == b"second"


@pytest.mark.parametrize("plant", [os.symlink, lambda _, path: os.mkfifo(path)])
def test_a_link_or_a_pipe_is_neither_read_nor_written_through(file, plant):
    moved = file.rename(file.with_name("moved"))
    content = moved.read_bytes()
    plant(moved, file)
    assert [load(b"second"), moved.read_bytes()] == [b"second", content]


def test_one_kernel_s_file_cannot_stand_in_for_another_s(file):
    load(b"other", "other target")
    (other,) = set(file.parent.iterdir()) - {file}
    other.replace(file)
    assert load(b"second") == b"second"


@pytest.mark.parametrize("package", ["numba", "llvmlite", "numba-cuda"])
def test_another_version_of_the_compiler_compiles_again(file, package, monkeypatch):
    installed, other = kernels.distributions, [SimpleNamespace(version="0.0")]
    monkeypatch.setattr(kernels, "distributions", lambda name: other if name == package else installed(name=name))
    monkeypatch.setattr(kernels, "_compiler_versions", kernels._compiler_versions.__wrapped__)
    assert load(b"second") == b"second"


def test_a_user_with_no_home_gets_a_cache_in_the_temporary_folder(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "SENSOR_SIM_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert [load(b"first"), load(b"second")] == [b"first"] * 2
    assert [folder.name for folder in tmp_path.iterdir()] == [f"sensor_sim-{os.geteuid()}"]
