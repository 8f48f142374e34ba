import pytest

from sensor_sim.rig.settings import read_settings


@pytest.mark.parametrize("name", ["top.rpy", "stage_rpy"])
@pytest.mark.parametrize(("angle", "advice"), [(5, "0.0873"), (-2, "-0.0349"), (2.5, "0.0436"), (4.3, "0.0750")])
def test_an_angle_that_looks_like_degrees_is_named(caplog, name, angle, advice):
    read_settings({"top.model": "rplidar_s2e", name: [0, angle, 0]})
    (message,) = caplog.messages
    assert message.startswith(f"parameter {name} is in radians")
    assert message.endswith(f"write {advice}")


@pytest.mark.parametrize("angle", [0, 0.5, 0.7854, 1.57, -1.5708, 2.1, 3.14, 3.1416, 3.927, 4.71, 6.28])
def test_usual_radians_pass_in_silence(caplog, angle):
    read_settings({"top.model": "rplidar_s2e", "top.rpy": [angle, 0, 0]})
    assert not caplog.messages


def test_a_seed_that_is_typed_keeps_all_its_digits():
    seed = 1_799_177_475_123_456_789  # as from `date +%s%N`, and more than a float holds
    assert read_settings({"seed": str(seed)})[0].seed == read_settings({"seed": seed})[0].seed == seed
