"""Machine code on disk. It gets run, so only a whole file that no other user could have written is read."""

import hashlib
import logging
import os
import stat
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from sensor_sim.files import expand_user

logger = logging.getLogger(__name__)

_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def cache_folder() -> Path:
    if chosen := os.environ.get("SENSOR_SIM_CACHE"):
        return expand_user(chosen)
    caches = expand_user(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    if caches.is_absolute():
        return caches / "sensor_sim"
    return Path(tempfile.gettempdir(), f"sensor_sim-{os.geteuid()}")  # for a user with no home


def read_cached(path: Path) -> bytes | None:
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid not in (0, os.geteuid()) or status.st_mode & _OTHERS_WRITE:
                logger.warning("Ignoring %s, which another user could have written", path)
                return None
            digest, code = file.read(32), file.read()
    except OSError:
        return None
    return code if _digest(path, code) == digest else None


def write_cached(path: Path, code: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}")  # not `files.replacing`, which would follow a planted link
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(_digest(path, code) + code)
        draft.replace(path)
    except OSError as error:
        logger.warning("Cannot cache kernels, so every start compiles them; set SENSOR_SIM_CACHE. %s", error)
        with suppress(OSError):
            draft.unlink()


def _digest(path: Path, code: bytes) -> bytes:
    """It covers the name too, so that one kernel's file cannot stand in for another's."""
    return hashlib.sha256(os.fsencode(path.name) + code).digest()
