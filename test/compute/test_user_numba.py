import os
import subprocess
import sys
from pathlib import Path


def test_numba_compiles_and_refuses_a_user_s_code_as_it_does_without_us(tmp_path):
    script = Path(__file__).with_name("user_numba.py")
    settings = os.environ | {"SENSOR_SIM_CACHE": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    alone, after = (
        subprocess.check_output([sys.executable, script, when], env=settings, text=True) for when in ("alone", "after")
    )
    assert after == alone  # down to the number of candidates that an error lists
    assert "unify" in alone
    assert alone.endswith("\n16\n")
