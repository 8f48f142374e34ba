"""A rosbag2 MCAP that is written in the background, and stays readable after Ctrl-C or a full disk.

The file is never a second behind, by the wall's clock or by the bag's, so that is all that a kill can cost.
"""

import fcntl
import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mcap import records
from mcap.opcode import Opcode

from sensor_sim.bag.metadata import QOS_KEY, describe, offered_qos, write_metadata
from sensor_sim.bag.repair import repair
from sensor_sim.bag.storage import HEADER, MESSAGE_HEAD, RECORD_HEAD, Chunk, Index, serialized
from sensor_sim.errors import SensorSimError
from sensor_sim.rig.parameters import NODE_NAME
from sensor_sim.wire.messages import Message, Spliced, Topic, typestore

CHUNK_BYTES, CHUNK_NS = 1 << 20, 500_000_000
QUEUE_BYTES, QUEUE_NS = 64 << 20, 900_000_000  # enough that one large scan is written while the next is traced


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise SensorSimError(f"{path} already exists, and a bag is never overwritten")


class _Queued(NamedTuple):
    stored: Future[None]
    size_bytes: int
    first_ns: int


class BagWriter:
    """A context manager. Topics are added on first use, and relative ones are put in `namespace`."""

    def __init__(self, path: str | Path, namespace: str = "/", node: str = NODE_NAME) -> None:
        self.path = Path(path).resolve()
        self._namespace, self._node = namespace, node
        name = os.fsencode(self.path.name).decode(errors="ignore")  # metadata.yaml can name only a file that is UTF-8
        self._mcap = self.path / os.fsdecode(f"{name}.mcap".encode())
        refuse_existing(Path(path))
        try:
            self.path.mkdir(parents=True)
            self._file = self._mcap.open("xb")
        except OSError as error:
            raise SensorSimError(f"cannot create the bag {path}: {error}") from None
        with suppress(OSError):  # not every file system has locks
            fcntl.flock(self._file, fcntl.LOCK_EX)  # so that `repair` keeps off
        self._file.write(HEADER)
        self._index = Index()
        self._channels: dict[Topic, int] = {}
        self._failure: OSError | None = None
        self._batch: list[Message] = []
        self._batch_bytes = self._queued_bytes = 0
        self._queue: deque[_Queued] = deque()
        self._lock, self._closing = threading.RLock(), threading.Event()
        # Signals interrupt only the main thread, so they never leave half a record behind.
        self._thread = ThreadPoolExecutor(1, "bag")
        threading.Thread(target=self._submit_on_time, name="bag timer", daemon=True).start()

    def __enter__(self) -> "BagWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, message: Message) -> None:
        """Blocks while the disk is behind. Raises SensorSimError once a write has failed; `close` must still follow."""
        with self._lock:
            if self._batch and message.time_ns - self._batch[0].time_ns >= CHUNK_NS:
                self._submit()
            self._batch.append(message)
            self._batch_bytes += len(message.cdr)
            if self._batch_bytes >= CHUNK_BYTES:
                self._submit()
            queue = self._queue
            while queue and (self._queued_bytes > QUEUE_BYTES or message.time_ns - queue[0].first_ns > QUEUE_NS):
                self._queued_bytes -= queue[0].size_bytes
                queue.popleft().stored.result()
        if self._failure:
            raise SensorSimError(f"cannot write {self.path}: {self._failure.strerror}")

    def close(self) -> None:
        self._closing.set()
        self._submit()
        finished = self._thread.submit(self._finish)
        self._thread.shutdown()
        for each in self._queue:
            each.stored.result()
        finished.result()

    def _submit_on_time(self) -> None:
        while not self._closing.wait(CHUNK_NS / 1e9):
            self._submit()

    def _submit(self) -> None:
        with self._lock:
            batch, size_bytes, self._batch, self._batch_bytes = self._batch, self._batch_bytes, [], 0
            if batch:
                self._queue.append(_Queued(self._thread.submit(self._store, batch), size_bytes, batch[0].time_ns))
                self._queued_bytes += size_bytes

    def _store(self, messages: list[Message]) -> None:
        """Write one chunk. Clouds go to the file from where they were packed."""
        if self._failure:
            return
        new_topics = dict.fromkeys(each.topic for each in messages if each.topic not in self._channels)
        definitions = serialized(record for topic in new_topics for record in self._define(topic))
        chunk, parts = Chunk(len(definitions)), list[bytes | memoryview]([definitions])
        for message in messages:
            channel, time_ns, cdr = self._channels[message.topic], message.time_ns, message.cdr
            record_bytes = MESSAGE_HEAD.size + len(cdr)
            chunk.add(channel, time_ns, record_bytes)
            parts.append(
                MESSAGE_HEAD.pack(Opcode.MESSAGE, record_bytes - RECORD_HEAD.size, channel, 0, time_ns, time_ns)
            )
            parts += (cdr.head, cdr.points.data, cdr.tail) if isinstance(cdr, Spliced) else (cdr,)
        try:
            self._file.writelines([chunk.head(), *parts, self._index.add(chunk)])
            self._file.flush()
        except OSError as error:
            self._failure = error

    def _define(self, topic: Topic) -> list[records.McapRecord]:
        """The records that introduce a topic, and its type if that is new too."""
        schemas, channels, new = self._index.schemas, self._index.channels, list[records.McapRecord]()
        schema = next((each for each in schemas.values() if each.name == topic.type), None)
        if schema is None:
            text, _ = typestore().generate_msgdef(topic.type, ros_version=2)
            schema = records.Schema(id=len(schemas) + 1, name=topic.type, encoding="ros2msg", data=text.encode())
            schemas[schema.id] = schema
            new.append(schema)
        key = self._channels[topic] = len(channels) + 1
        name, metadata = topic.resolved(self._namespace, self._node), {QOS_KEY: offered_qos(topic.qos)}
        channels[key] = records.Channel(key, name, "cdr", metadata, schema.id)
        return [*new, channels[key]]

    def _finish(self) -> None:
        metadata = describe(self._index, self._mcap)
        trailer = self._index.trailer(metadata)
        try:
            with self._file:
                if not self._failure:
                    self._file.write(trailer)
                    self._file.flush()
                    write_metadata(self.path, metadata)
                    return
        except OSError as error:
            self._failure = error
        try:
            room = len(trailer) + 2 * len(metadata) + (32 << 10)  # the disk gives out space in blocks
            os.truncate(self._mcap, max(self._mcap.stat().st_size - room, 0))
            index = repair(self.path)
            kept = f"it holds the first {index.duration_ns / 1e9 if index else 0:.2f} s"
        except (OSError, SensorSimError):
            kept = "there was no room for its index either; make some, and run `sensor-sim repair` on it"
        raise SensorSimError(f"cannot write {self.path}: {self._failure.strerror}; {kept}")
