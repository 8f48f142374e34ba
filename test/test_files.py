import os
import stat
from contextlib import suppress

import pytest

from sensor_sim.files import replacing


def test_the_old_file_stays_until_the_draft_is_whole(tmp_path):
    path = tmp_path / "a.png"
    path.write_text("old")
    with suppress(KeyboardInterrupt), replacing(path) as draft:
        assert (draft.parent, draft.suffix) == (tmp_path, ".png")
        draft.write_text("half")
        assert path.read_text() == "old"
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_link_and_its_target_s_permissions_are_kept(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link.usda"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with replacing(link) as draft:
        assert draft.suffix == ".usda"
        draft.write_text("new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "new", 0o640)


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    with replacing(tmp_path / "new") as draft:
        draft.write_text("new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with replacing(tmp_path / "pipe") as draft:
        assert draft == tmp_path / "pipe"
    assert draft.is_fifo()


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing/a\.png"), replacing(tmp_path / "missing" / "a.png"):
        pass
