"""The kernels that write a scan's packets. They know no format: their job holds one, as tables."""

import numpy as np

from sensor_sim.compute import (
    Array,
    Buffer,
    Field,
    Input,
    Nested,
    Struct,
    Value,
    clamp,
    f64,
    formula,
    i32,
    i64,
    kernel,
    local,
    maximum,
    minimum,
    rint,
    routine,
    select,
    spread,
    u32,
)
from sensor_sim.lidar.output.place_kernel import Intensities
from sensor_sim.lidar.output.present_kernel import intensity_of, look_up
from sensor_sim.lidar.tracing.structs import Beams, Records
from sensor_sim.wire.packets.parts import Counter, Quantity, Source

_TIME_NS, _AZIMUTH, _NUMBER, _SEQUENCE, _DATE, _FIRED = map(int, Source)
_QUANTITIES, _AMBIENT = len(Quantity), int(Quantity.AMBIENT)
_COUNTER_COLUMNS = 1 + len(Counter._fields)
FIELD_COLUMNS = 6
CRC_SLICES = 8


class PacketJob(Struct):
    # The format.
    template = Input(np.uint32)  # one row of the output, with its constant bytes
    counters = Input(np.int64)  # for each: its offset, then a `Counter`
    fields = Input(np.int32)  # for each: quantity, dropped bits, largest value, shift, offset, and bytes to store then
    in_words = Field(bool)  # every pixel is whole words
    checksums = Input(np.int32)  # for each: where it starts to read, and its own offset
    crc_table = Input(np.uint32)  # [CRC_SLICES, 256]

    # The unit.
    emitter_offsets = Input(np.int32)  # from a firing's place to each emitter's pixel
    range_offsets_m = Input(np.float32)  # for each emitter: from where its range counts to where its ray starts
    steps_per_m = Field(np.float32)
    most_steps = Field(np.float32)  # a farther return is not sent
    dual = Field(bool)
    farthest_first = Field(bool)  # and a lone return is sent twice
    percent_per_intensity = Field(np.float32)
    tick_ns = Field(np.float64)
    azimuth_per_tick = Field(np.float64)

    # The scan.
    beams = Nested(Beams)
    records = Nested(Records)
    intensities = Nested(Intensities)
    first_record = Field(np.int32)
    beam_count = Field(np.int32)  # without the padding
    first_ticks = Input(np.int32)  # of each packet; negative if it began in the scan before
    places = Input(np.int32)  # of each tick's pixels in the output; -1 if it does not fire
    start_ns = Field(np.int64)  # this and the next are of tick 0
    start_azimuth = Field(np.float64)
    first_number = Field(np.int64)
    first_sequence = Field(np.int64)
    midnight_ns = Field(np.int64)  # the nearest
    dates = Field(np.int64, 2)  # before it and after it
    carried = Input(np.uint32)  # the first row as the scan before left it, or empty

    # The output, twice. After the packets it has a spare row.
    octets = Array(np.uint8)
    words = Array(np.uint32)

    def row_start(self, row: Value) -> Value:
        return row * i32(self.template.size) * 4


@kernel(lanes=True, grain=1 << 20)
def begin_packets(job: PacketJob, index: Value) -> None:
    """Copies one word of the template into every packet."""
    width = i32(job.template.size)
    inside, column = index < width, minimum(index, width - 1)
    word = job.template[column]
    for row in range(job.first_ticks.size):
        job.words.store(index + i32(row) * width, word, inside)
    if job.carried.size != 0:
        job.words.store(index, job.carried[column], inside)


@kernel(grain=1 << 14)
def write_counters(job: PacketJob, index: Value) -> None:
    """Writes one counter of one packet."""
    count = i32(job.counters.size) // _COUNTER_COLUMNS
    row, table = index // count, job.counters
    offset, size, source, firing, factor, add, divisor, modulus, base = _row(table, index % count, _COUNTER_COLUMNS)
    tick = job.first_ticks[row] + i32(firing)
    value = job.start_ns + i64(rint(f64(tick) * job.tick_ns))
    if source == _AZIMUTH:
        value = i64(rint(job.start_azimuth + f64(tick) * job.azimuth_per_tick))
    elif source == _NUMBER:
        value = job.first_number + i64(tick)
    elif source == _SEQUENCE:
        value = job.first_sequence + i64(row)
    elif source == _DATE:
        value, add = select(value + add < job.midnight_ns, job.dates[0], job.dates[1]), i64(0)
    elif source == _FIRED:
        value = i64(job.places[clamp(tick, 0, i32(job.places.size) - 1)] >= 0)
    value = base + maximum(value * factor + add, 0) // divisor % modulus
    for byte in range(size):
        job.octets[job.row_start(row) + i32(offset + byte)] = value >> 8 * byte


@kernel(lanes=True, grain=1 << 15)
def write_pixels(job: PacketJob, index: Value) -> None:
    """Writes one beam's pixel. The index counts the beams in the order that they were traced in."""
    emitter, record = look_up(job.beams.emitter, index), index + job.first_record
    place = job.places[look_up(job.beams.tick, index)] + job.emitter_offsets[emitter]
    place = select(index < job.beam_count, place, job.row_start(i32(job.first_ticks.size)))

    first, second = _measure(job, record, emitter, 0), spread((0, 0, 0), index)
    if job.dual:
        second = _measure(job, record, emitter, 1)
        if job.farthest_first:
            first, second = _far_and_near(first, second)
    quantities = local(np.int32, _QUANTITIES, index)
    _keep(quantities, first, second)
    quantities[_AMBIENT] = i32(job.records.ambient[record]) if job.records.ambient.size != 0 else spread(0, index)

    word = spread(0, index)
    for field in range(job.fields.size // FIELD_COLUMNS):
        quantity, dropped, largest, shift, offset, size = _row(job.fields, field, FIELD_COLUMNS)
        word |= minimum(quantities[quantity] >> dropped, largest) << shift
        if size != 0:
            if job.in_words:
                job.words[(place + offset) >> 2] = word
            else:
                for byte in range(size):
                    job.octets[place + (offset + i32(byte))] = word >> i32(8 * byte)
            word = spread(0, index)


@routine
def _measure(job: PacketJob, record: Value, emitter: Value, echo: int) -> tuple[Value, ...]:
    """A return's range in steps, its reflectivity and its signal; or zeros."""
    found = job.records.get(record, echo)
    steps = rint((found.range_m + job.range_offsets_m[emitter]) * job.steps_per_m)
    is_sent = (job.records.count(record) > echo) & (steps > 0) & (steps <= job.most_steps)
    percent = clamp(intensity_of(job.intensities, found) * job.percent_per_intensity, 0, 255)
    photons = job.intensities.photons_per_signal
    signal = select(photons > 0, clamp(found.signal * photons, 0, 65535), percent)
    return i32(select(is_sent, (steps, rint(percent), rint(signal)), (0.0, 0.0, 0.0)))


@formula
def _far_and_near(first: tuple[Value, ...], second: tuple[Value, ...]) -> tuple[tuple[Value, ...], ...]:
    far, near = select(first[0] >= second[0], (first, second), (second, first))
    return far, select(near[0] == 0, far, near)


@formula
def _keep(quantities: Buffer, first: tuple[Value, ...], second: tuple[Value, ...]) -> None:
    for position, value in enumerate((*first, *second)):
        quantities[position] = value


@formula
def _row(table: Buffer, number: Value | int, columns: int) -> tuple[Value, ...]:
    return tuple(table[number * columns + column] for column in range(columns))


@kernel(grain=256)
def write_checksums(job: PacketJob, index: Value) -> None:
    """Writes the checksums of one packet."""
    for checksum in range(job.checksums.size // 2):
        first, last = _row(job.checksums, checksum, 2)
        at, end, crc = job.row_start(index) + first, job.row_start(index) + last, u32(-1)
        while at + CRC_SLICES <= end:
            crc, at = _crc_after(job, crc, at, CRC_SLICES), at + CRC_SLICES
        while at < end:
            crc, at = _crc_after(job, crc, at, 1), at + 1
        for byte in range(4):
            job.octets[end + i32(byte)] = crc >> u32(8 * byte)


@formula
def _crc_after(job: PacketJob, crc: Value, at: Value, count: int) -> Value:
    """Each byte has a table for its distance from the end, so the look-ups do not wait for each other."""
    total = crc << 8 * count if count < 4 else u32(0)
    for k in range(count):
        byte = job.octets[at + k] ^ (i32(crc >> 24 - 8 * k) & 255 if k < 4 else 0)
        total ^= job.crc_table[(count - 1 - k) * 256 + byte]
    return total
