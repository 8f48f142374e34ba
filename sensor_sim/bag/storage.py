"""The layout of our MCAP files: a header, uncompressed chunks that are each followed by their indexes, and a trailer.

The `mcap` package's writer would copy each cloud on its way and take four times as long, so chunks are laid out here.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Iterable

from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

LIBRARY = "sensor_sim"
MAGIC = b"\x89MCAP0\r\n"
RECORD_HEAD = struct.Struct("<BQ")  # the opcode, and the length of the rest
MESSAGE_HEAD = struct.Struct("<BQHIQQ")  # then the channel, a sequence number, and the times of logging and publishing
CHUNK_HEAD = struct.Struct("<BQQQQIIQ")  # then the first and last times, size, checksum, compression and size again


def serialized(items: Iterable[records.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for item in items:
        item.write(builder)
    return bytes(builder.end())


HEADER = MAGIC + serialized([records.Header(profile="ros2", library=LIBRARY)])


class Chunk:
    """Where the messages of a chunk lie. `size` counts the bytes of its records so far."""

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.places: dict[int, list[int]] = defaultdict(list)  # by channel: a time and an offset for each message

    def add(self, channel: int, time_ns: int, record_bytes: int) -> None:
        self.places[channel] += time_ns, self.size
        self.size += record_bytes

    def span_ns(self) -> tuple[int, int]:
        times_ns = [time_ns for pairs in self.places.values() for time_ns in pairs[::2]]
        return min(times_ns), max(times_ns)

    def head(self) -> bytes:
        length = CHUNK_HEAD.size - RECORD_HEAD.size + self.size
        return CHUNK_HEAD.pack(Opcode.CHUNK, length, *self.span_ns(), self.size, 0, 0, self.size)


class Index:
    """What a file holds up to the offset `end`, which is all that its trailer needs."""

    def __init__(self, end: int = len(HEADER)) -> None:
        self.end = end
        self.schemas: dict[int, records.Schema] = {}
        self.channels: dict[int, records.Channel] = {}
        self.counts: Counter[int] = Counter()
        self.first_ns = self.last_ns = 0
        self._chunks: list[bytes] = []

    @property
    def duration_ns(self) -> int:
        return self.last_ns - self.first_ns

    def add(self, chunk: Chunk) -> bytes:
        """Take in the chunk that starts at `end`. Returns the indexes of its messages, which follow it in the file."""
        first_ns, last_ns = chunk.span_ns()
        length, indexes, offsets = CHUNK_HEAD.size + chunk.size, bytearray(), {}
        for channel, pairs in chunk.places.items():
            offsets[channel], size = self.end + length + len(indexes), 8 * len(pairs)
            indexes += struct.pack(f"<BQHI{len(pairs)}Q", Opcode.MESSAGE_INDEX, 6 + size, channel, size, *pairs)
            self.counts[channel] += len(pairs) // 2
        entry = records.ChunkIndex(
            message_start_time=first_ns,
            message_end_time=last_ns,
            chunk_start_offset=self.end,
            chunk_length=length,
            message_index_offsets=offsets,
            message_index_length=len(indexes),
            compression="",
            compressed_size=chunk.size,
            uncompressed_size=chunk.size,
        )
        self.first_ns = min(first_ns, self.first_ns) if self._chunks else first_ns
        self.last_ns = max(last_ns, self.last_ns)
        self._chunks.append(serialized([entry]))
        self.end += length + len(indexes)
        return bytes(indexes)

    def trailer(self, metadata: str) -> bytes:
        """All that follows the last chunk. rosbag2 reads `metadata` when it is given the file and not its folder."""
        stored = serialized([records.Metadata(name="rosbag2", metadata={"serialized_metadata": metadata})])
        statistics = records.Statistics(
            message_count=self.counts.total(),
            schema_count=len(self.schemas),
            channel_count=len(self.channels),
            attachment_count=0,
            metadata_count=1,
            chunk_count=len(self._chunks),
            message_start_time=self.first_ns,
            message_end_time=self.last_ns,
            channel_message_counts={channel: self.counts[channel] for channel in self.channels},
        )
        groups = {
            Opcode.SCHEMA: serialized(self.schemas.values()),
            Opcode.CHANNEL: serialized(self.channels.values()),
            Opcode.CHUNK_INDEX: b"".join(self._chunks),
            Opcode.METADATA_INDEX: serialized([records.MetadataIndex(self.end, len(stored), "rosbag2")]),
            Opcode.STATISTICS: serialized([statistics]),
        }
        trailer = bytearray(stored + serialized([records.DataEnd(0)]))
        summary_start, offsets = self.end + len(trailer), []
        for opcode, group in groups.items():
            offsets += [records.SummaryOffset(opcode, self.end + len(trailer), len(group))] if group else []
            trailer += group
        footer = records.Footer(summary_start, self.end + len(trailer), 0)
        return bytes(trailer + serialized([*offsets, footer]) + MAGIC)
