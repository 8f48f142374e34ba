"""Finishing a bag whose writer was killed. Each step leaves a bag that is merely cut off, so it can be interrupted."""

import fcntl
import io
import mmap
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import yaml
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from rosbags.typesys import TypesysError

from sensor_sim.bag.metadata import METADATA_FILE, METADATA_KEY, describe, write_metadata
from sensor_sim.bag.storage import CHUNK_HEAD, HEADER, LIBRARY, MAGIC, MESSAGE_HEAD, RECORD_HEAD, Chunk, Index
from sensor_sim.errors import SensorSimError

_WRITERS = LIBRARY, "rosbags-"  # version 0.1 wrote through rosbags
_FOOTER_HEAD, _FOOTER_BYTES = RECORD_HEAD.pack(Opcode.FOOTER, 20), RECORD_HEAD.size + 20 + len(MAGIC)
_TRAILER_NAME = b"\7\0\0\0rosbag2"  # of its first record
_DAMAGE = ValueError, KeyError, struct.error, McapError, TypesysError
_OTHER_TOOLS = "it is unchanged; `mcap recover` and `ros2 bag reindex` may help"


def repair(bag: Path) -> Index | None:
    """Make the bag readable, in place, with every whole message. Returns what it holds, or None if it was whole."""
    path = _mcap_of(bag)
    with path.open("rb") as file:
        _refuse_if_written(file, bag)
        closed = _has_footer(file)
        if closed and _has_metadata(path.parent):
            return None
        try:
            index, patches = _scan_past_zeros(file)
            metadata = describe(index, path)
        except _DAMAGE as error:
            raise SensorSimError(f"cannot repair {bag}: {error}; {_OTHER_TOOLS}") from None
        try:
            if not closed:
                (path.parent / METADATA_FILE).unlink(missing_ok=True)  # its counts would be wrong
                _rewrite_end(path, patches, index.end, index.trailer(metadata))
            write_metadata(path.parent, metadata)
        except OSError as error:
            raise SensorSimError(f"cannot repair {bag}: {error.strerror}; no message is lost, so try again") from None
    return index


def _mcap_of(bag: Path) -> Path:
    if not bag.is_dir():
        raise SensorSimError(f"{bag} is a file; give the bag's folder" if bag.exists() else f"{bag} does not exist")
    files = [path for path in bag.glob("*.mcap") if path.is_file() and not path.name.startswith("._")]  # macOS's notes
    if len(files) != 1:
        raise SensorSimError(f"{bag} is not a bag that sensor-sim recorded: it has {len(files)} .mcap files, not one")
    return files[0]


def _refuse_if_written(file: BinaryIO, bag: Path) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # our writer holds it, even from another host
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # refused while any other program has it open to write
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        raise SensorSimError(f"{bag} is still being written; stop the recording first") from None
    except OSError:
        pass  # not every file system has these, and only the file's owner gets a lease


def _has_footer(file: BinaryIO) -> bool:
    file.seek(max(file.seek(0, os.SEEK_END) - _FOOTER_BYTES, 0))
    end = file.read()
    return end.startswith(_FOOTER_HEAD) and end.endswith(MAGIC)


def _has_metadata(folder: Path) -> bool:
    with suppress(OSError, yaml.YAMLError, TypeError, KeyError):
        metadata = yaml.safe_load((folder / METADATA_FILE).read_bytes())[METADATA_KEY]
        return {"version", "topics_with_message_count"} <= set(metadata)
    return False


def _rewrite_end(path: Path, patches: dict[int, bytes], end: int, trailer: bytes) -> None:
    with path.open("r+b") as file:
        file.truncate(min(end, max(patches, default=end)))
        for offset, content in (*patches.items(), (end, trailer)):
            file.seek(offset)
            file.write(content)
            file.flush()


def _scan_past_zeros(file: BinaryIO) -> tuple[Index, dict[int, bytes]]:
    """A power cut can leave zeros in place of the last writes. A message can end in zeros too, so they go only then."""
    end = file.seek(0, os.SEEK_END)
    with suppress(*_DAMAGE):
        return _scan(file, end)
    while end:
        start = file.seek(max(end - (1 << 20), 0))
        end = start + len(file.read(end - start).rstrip(b"\0"))
        if end > start:
            break
    return _scan(file, end)


def _scan(file: BinaryIO, size: int) -> tuple[Index, dict[int, bytes]]:
    """The index of the whole messages, and the bytes to write, by offset, so that the last chunk is whole too."""
    file.seek(0)
    if not MAGIC.startswith(file.read(min(size, len(MAGIC)))):
        raise ValueError("it is not an MCAP file")
    if size < len(HEADER) + CHUNK_HEAD.size:  # too short to hold a message
        return Index(), {0: HEADER}
    _, length = RECORD_HEAD.unpack(file.read(RECORD_HEAD.size))
    header = records.Header.read(ReadDataStream(io.BytesIO(file.read(min(length, 4096)))))
    if header.profile != "ros2" or not header.library.startswith(_WRITERS):
        raise ValueError(f"it was written by {header.library!r}, not by sensor-sim")

    index = Index(file.tell())
    with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:
        while (offset := index.end) < size and not _is_trailer(data, offset):
            chunk, whole = _read_chunk(data, offset, index)
            if not chunk.places:
                break
            indexes = index.add(chunk)
            stored = data[index.end - len(indexes) : index.end]
            if whole and not indexes.startswith(stored):
                raise ValueError(f"it is damaged after byte {offset}, not just cut off")
            if stored != indexes:
                return index, {offset: chunk.head(), index.end - len(indexes): indexes}
    return index, {}


def _is_trailer(data: mmap.mmap, offset: int) -> bool:
    name = offset + RECORD_HEAD.size
    return data[offset] == Opcode.METADATA and _TRAILER_NAME.startswith(data[name : name + len(_TRAILER_NAME)])


def _read_chunk(data: mmap.mmap, offset: int, index: Index) -> tuple[Chunk, bool]:
    """The chunk at `offset` up to its last whole record, and whether that is all. Its definitions go into `index`."""
    chunk, start = Chunk(), offset + CHUNK_HEAD.size
    damaged = ValueError(f"it is damaged or compressed after byte {offset}, not just cut off")
    if data[offset] != Opcode.CHUNK:
        raise damaged
    if start > len(data):
        return chunk, False
    _, length, _, _, size, _, compression, stored_size = CHUNK_HEAD.unpack_from(data, offset)
    if compression or size != stored_size or RECORD_HEAD.size + length != CHUNK_HEAD.size + size or not size:
        raise damaged
    while chunk.size < size and (at := start + chunk.size) + RECORD_HEAD.size <= len(data):
        opcode, length = RECORD_HEAD.unpack_from(data, at)
        record_bytes = RECORD_HEAD.size + length
        if opcode not in (Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE) or chunk.size + record_bytes > size:
            raise damaged
        if at + record_bytes > len(data):
            break
        if opcode == Opcode.MESSAGE:
            _, _, channel, _, time_ns, _ = MESSAGE_HEAD.unpack_from(data, at)
            if channel not in index.channels:
                raise damaged
            chunk.add(channel, time_ns, record_bytes)
            continue
        content = ReadDataStream(io.BytesIO(data[at + RECORD_HEAD.size : at + record_bytes]))
        if opcode == Opcode.SCHEMA:
            schema = records.Schema.read(content)
            index.schemas[schema.id] = schema
        else:
            definition = records.Channel.read(content)
            if definition.schema_id not in index.schemas:
                raise damaged
            index.channels[definition.id] = definition
        chunk.size += record_bytes
    if chunk.size == size and not chunk.places:
        raise damaged
    return chunk, chunk.size == size
