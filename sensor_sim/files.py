"""Paths as users type them, and writing a file so that nobody ever sees half of it."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. Where there is no such home it stays, as in a shell; `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield the path of a draft to write, which takes the place of `path` if the block ends without an error.

    The draft has the same suffix, so writers that choose a format by it work. A link stays a link, and an old file's
    permissions are kept. A device or a pipe, such as /dev/stdout, has nothing to lose and is written directly.
    """
    path = Path(path)
    if path.exists() and not path.is_file():
        yield path
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            os.close(os.open(target, os.O_WRONLY))  # a rename would not heed a file that is read-only
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())  # or a power cut could leave an empty file under the good name
        draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft), draft):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # the draft's name means nothing to a user
    finally:
        if draft.exists():
            draft.unlink()
