import logging
import os
import subprocess
import sys

import pytest

from sensor_sim.compute import open_backend
from sensor_sim.compute.cpu import CpuBackend
from sensor_sim.errors import SensorSimError

SCRIPT = """
import sys
import numpy as np
from sensor_sim.compute import Array, Struct, Value, kernel, open_backend
from scale import SCALE

class Job(Struct):
    out = Array(np.int32)

@kernel()
def fill(job: Job, index: Value):
    job.out[index] = index * SCALE

backend = open_backend(sys.argv[1])
job = Job(out=backend.empty(4, np.int32))
backend.stream().run(job, [(fill, 4)]).synchronize()
print(backend.download(job.out)[3], "numba" in sys.modules)
"""


def test_auto_says_what_it_chose_and_why(caplog):
    with caplog.at_level(logging.INFO):
        backend = open_backend("auto")
    assert f"Running on {backend.description}, because" in caplog.text


@pytest.mark.parametrize(("name", "cause"), [("cuda:99", "driver|CuPy|CUDA"), ("gpu", "auto, cpu, cuda or cuda:N")])
def test_a_device_that_is_not_there_is_a_clear_error(name, cause):
    with pytest.raises(SensorSimError, match=cause):
        open_backend(name)


def test_cached_kernels_load_without_numba_until_an_imported_constant_changes(device, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", str(int(device == "cpu")))  # which must not matter

    def run(scale):
        (tmp_path / "scale.py").write_text(f"SCALE = {scale}")
        settings = os.environ | {"SENSOR_SIM_CACHE": str(tmp_path / "cache"), "PYTHONPATH": os.pathsep.join(sys.path)}
        return subprocess.check_output([sys.executable, "-B", tmp_path / "job.py", device], env=settings).split()

    (tmp_path / "job.py").write_text(SCRIPT)
    assert [run(2), run(2), run(5)] == [[b"6", b"True"], [b"6", b"False"], [b"15", b"True"]]


@pytest.mark.parametrize("threads", ["auto", "0", "-1", "2.5"])
def test_a_bad_thread_count_is_a_clear_error(threads, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
    with pytest.raises(SensorSimError, match=f"NUMBA_NUM_THREADS .* not '{threads}'"):
        CpuBackend()
