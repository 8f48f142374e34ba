import pytest

from sensor_sim import SensorSimError
from sensor_sim.rig.trajectory import read_tum

S = 10**9
EPOCH_NS = 1_700_000_000 * S
ROWS = ["1700000000.000000001 1 2 3 0 0 0 1", "1700000000.5 4 5 6 0 0 1 0"]


def tum(tmp_path, text):
    (tmp_path / "drive.tum").write_bytes(text.encode())
    stamps_ns, poses = read_tum(tmp_path / "drive.tum")
    return stamps_ns.tolist(), list(map(tuple, poses.tolist()))


@pytest.mark.parametrize(
    "text",
    [
        "#1 1 2 3 0 0 0 1\n" + " # a note\n".join(ROWS) + "\n# 2 1 2 3 0 0 0 1",
        "# timestamp tx ty tz qx qy qz qw\n" + "\n".join(ROWS),
        "\ufeff" + "\r\n\r\n".join(reversed(ROWS)) + "\r\n",
        "Drive 4\ntime,x,y,z,qx,qy,qz,qw\n" + "\n".join(ROWS).replace(" ", ","),
        "\n".join(ROWS).replace(" ", ";\t").replace("1700000000.5", "1.7000000005e+09"),
    ],
)
def test_a_tum_file_keeps_its_nanoseconds_however_it_was_saved(tmp_path, text):
    assert tum(tmp_path, text) == ([EPOCH_NS + 1, EPOCH_NS + S // 2], [(1, 2, 3, 0, 0, 0, 1), (4, 5, 6, 0, 0, 1, 0)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "two or more lines"),
        (ROWS[0] + "\n1 2 3", "line 2: expected the 8 values"),
        (ROWS[0] + "\n1 2 3 4 0 0 0 0", "line 2: qx qy qz qw is not a unit"),
        (ROWS[0] + "\n1 2 nan 4 0 0 0 1", "line 2: y is 'nan', which is not a finite number"),
        ("\n".join(["l700 1 2 3 0 0 1", *ROWS]), "line 1: expected the 8 values"),
        ("\n".join(["t=1 1 2 3 0 0 0 1", *ROWS]), "line 1: t is 't=1'"),
        ("\n".join(["1|1|2|3|0|0|0|1", *ROWS]), "line 1: expected the 8 values"),
        ("\n".join([*ROWS, "#N/A,1,2,3,0,0,0,1"]), "line 3: t is '#N/A'"),
        ("\n".join([*ROWS, "1,1,2,3,0,0,0,#REF!"]), "line 3: qw is '#REF!'"),
        ("\n".join([*ROWS, "\0\0\0"]), "not UTF-8 text"),
        ("1700000000000000000 1 2 3 0 0 0 1", "must be in seconds"),
        ("t x y z qw qx qy qz\n" + "\n".join(ROWS), "line 1: the columns must be in the order"),
        ("x y z t qx qy qz qw\n" + "\n".join(ROWS), "line 1: the columns must be in the order"),
        ("# t x y z qw qx qy qz\n" + "\n".join(ROWS), "line 1: the columns must be in the order"),
        ("\n".join([*ROWS, "1700000000.5 9 5 6 0 0 1 0"]), "line 3: the stamp 1700000000.5 has two different poses"),
    ],
)
def test_a_bad_tum_file_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(SensorSimError, match=cause):
        tum(tmp_path, text)


def test_a_line_that_is_passed_over_is_named_unless_it_is_a_comment_or_the_header(tmp_path, caplog):
    tum(tmp_path, "\n".join(["# run 4", "time x y z qx qy qz qw", *ROWS]))
    assert not caplog.messages
    tum(tmp_path, "\n".join(["", "lost 1 2", *ROWS]))
    assert "line 2 ('lost 1 2')" in caplog.text
