from typing import NamedTuple

import numpy as np
import pytest

from sensor_sim import compute as c
from sensor_sim.compute import (
    Array,
    Field,
    Input,
    Nested,
    Prefix,
    Struct,
    Value,
    Vec,
    any_lane,
    first_lane,
    formula,
    kernel,
    routine,
)
from sensor_sim.compute.structs import buffer_at

COUNT = 4096


def run(backend, arguments, *launches):
    backend.stream().run(arguments, launches).synchronize()


class Functions(Struct):
    x = Input(np.float32)
    single = Array(np.float32)
    double = Array(np.float64)


@formula
def evaluate(x, out, index):
    values = *c.sincos(x), c.atan2(x, 3 - x), c.exp(x), c.log(abs(x)), c.sin(x / 64), c.acos(x / 64), c.floor(x)
    for row, value in enumerate(values):
        out[row * COUNT + index] = value


@kernel(lanes=True)
def functions(job: Functions, index: Value):
    evaluate(job.x[index], job.single, index)
    evaluate(c.f64(job.x[index]), job.double, index)


def test_elementary_functions_agree_with_numpy_in_both_precisions(backend):
    x = np.random.default_rng(0).uniform(-60, 60, COUNT).astype(np.float32).astype(float)
    single, double = backend.empty((8, COUNT), np.float32), backend.empty((8, COUNT), np.float64)
    run(backend, Functions(x=backend.upload(x, np.float32), single=single, double=double), (functions, COUNT))
    trigonometric = np.sin(x), np.cos(x), np.arctan2(x, 3 - x)
    expected = [*trigonometric, np.exp(x), np.log(abs(x)), np.sin(x / 64), np.arccos(x / 64), np.floor(x)]
    np.testing.assert_allclose(backend.download(single), expected, rtol=5e-7, atol=2e-7)
    np.testing.assert_allclose(backend.download(double), expected, rtol=1e-14, atol=1e-15)


class Walk(NamedTuple):
    steps: Value
    place: Vec


class Settings(Struct):
    stride = Field(np.float32, 3)
    doubled = Field(bool)


class Collatz(Struct):
    settings = Nested(Settings)
    table = Input(np.float32)
    steps = Array(np.uint8)
    places = Array(np.float32)
    histogram = Array(np.int64)


@routine
def walk(number, stride):
    state = Walk(0, Vec(0.0, 0.0, 0.0))
    while c.any_lane(number != 1):
        state = c.select(number != 1, Walk(state.steps + 1, state.place + stride), state)
        number = c.select(number == 1, 1, c.select(number % 2 == 0, number >> 1, 3 * number + 1))
    return state


@routine
def collatz(job, index):
    steps, place = walk(index + 1, job.settings.stride)
    if job.settings.doubled:
        place = 2 * place
    squares = c.local(np.int32, 4, index)
    for k in range(c.i32(4)):
        squares[k] = index * k * k
    job.steps.store(COUNT - 1 - index, steps, index % 3 != 0)
    job.places.store_quad(index, (place.x, place.z, job.table.quad(steps)[2], squares[index & 3]))
    job.histogram.atomic_add(steps, 1, steps > 10)


@kernel(lanes=True, grain=256)
def collatz_in_lanes(job: Collatz, index: Value):
    collatz(job, index)


@kernel(grain=256)
def collatz_alone(job: Collatz, index: Value):
    collatz(job, index)


@pytest.mark.parametrize("entry", [collatz_in_lanes, collatz_alone])
def test_divergent_loops_and_every_kind_of_memory_access(backend, entry):
    def count_steps(n):
        return 0 if n == 1 else 1 + count_steps(3 * n + 1 if n % 2 else n // 2)

    index = np.arange(COUNT)
    steps = np.array([count_steps(n + 1) for n in index])
    job = Collatz(
        settings=Settings(stride=(1, 2, 3), doubled=True),
        table=backend.upload(np.arange(1024), np.float32),
        steps=backend.zeros(COUNT, np.uint8),
        places=backend.empty((COUNT, 4), np.float32),
        histogram=backend.zeros(256, np.int64),
    )
    run(backend, job, (entry, COUNT))
    np.testing.assert_array_equal(backend.download(job.steps)[::-1], np.where(index % 3, steps, 0))
    expected = 2 * steps, 6 * steps, 4 * steps + 2, index * (index & 3) ** 2
    np.testing.assert_array_equal(backend.download(job.places).T, expected)
    np.testing.assert_array_equal(backend.download(job.histogram), np.bincount(steps[steps > 10], minlength=256))


class Columns(Struct):
    address = Field(np.int64)
    strides_bytes = Field(np.int64, 2)
    double = Field(bool)
    out = Array(np.float64)


@formula
def element(job, row, column, dtype):
    return buffer_at(job.address + job.strides_bytes[0] * row + job.strides_bytes[1] * column, 1, dtype)[0]


@routine
def scaled_element(job, row, column, scale=2):
    if job.double:
        return element(job, row, column, np.float64) * scale
    return c.f64(element(job, row, column, np.float32)) * scale


@kernel()
def read_columns(job: Columns, index: Value):
    job.out[0], job.out[1] = scaled_element(job, index, 0), scaled_element(job, index, 1)
    job.out[2] = scaled_element(job, index, 2, scale=-1)


def test_a_routine_adds_constant_offsets_to_an_address_and_takes_keywords_and_defaults():
    values = np.array([3.0, 4.0, 5.0])
    job = Columns(address=values.ctypes.data, strides_bytes=(24, 8), double=True, out=np.empty(3))
    run(c.host(), job, (read_columns, 1))
    assert job.out.tolist() == [6, 8, -5]


class Draws(Struct):
    key = Field(np.uint64)
    bits = Array(np.uint32)
    normals = Array(np.float32)


@kernel(lanes=True)
def draw(job: Draws, index: Value):
    job.bits[2 * index], job.bits[2 * index + 1] = c.random_bits(job.key, index, 0)
    job.normals[2 * index], job.normals[2 * index + 1] = c.normal_pair(job.key, index, 1)


def test_random_numbers_are_threefry_and_normal(backend):
    count = 1 << 17
    job = Draws(key=0, bits=backend.empty((count, 2), np.uint32), normals=backend.empty((count, 2), np.float32))
    run(backend, job, (draw, count))
    assert backend.download(job.bits)[0].tolist() == [0x6B200159, 0x99BA4EFE]  # Random123's known answer
    normals = backend.download(job.normals)
    np.testing.assert_allclose(np.cov(normals.T), np.eye(2), atol=0.015)
    np.testing.assert_allclose([normals.mean(), np.mean(abs(normals) > 2)], [0, 0.0455], atol=0.004)


class Compaction(Struct):
    counts = Input(np.uint8)
    prefix = Nested(Prefix)
    offsets = Array(np.int32)


@kernel(lanes=True)
def tally(job: Compaction, index: Value):
    job.prefix.tally(index, job.counts[index])


@kernel(lanes=True)
def place(job: Compaction, index: Value):
    job.offsets[index] = job.prefix.offset(index, job.counts[index])


@pytest.mark.parametrize("count", [32, 1056, 32_800, 1_100_000])
def test_replayed_launches_read_new_values_and_addresses(backend, count):
    job, stream, results = Compaction(prefix=Prefix.over(backend, count)), backend.stream(), []
    for seed in range(4):
        counts = np.random.default_rng(seed).integers(0, 4, count, np.uint8)
        job.counts, job.offsets = backend.upload(counts), backend.empty(count, np.int32)
        stream.run(job, [(tally, count), *job.prefix.launches(), (place, count)])
        results.append((counts, job.offsets))
    stream.synchronize()
    for counts, offsets in results:
        np.testing.assert_array_equal(backend.download(offsets), np.cumsum(counts) - counts)
    assert backend.download(job.prefix.total)[0] == counts.sum()


def test_a_wrong_array_or_a_part_packet_is_refused(backend):
    with pytest.raises(TypeError, match=r"Functions\.x needs a contiguous float32"):
        Functions(x=backend.empty(4, np.float64))
    with pytest.raises(ValueError, match="padded"):
        run(backend, Functions(), (functions, 17))


class Plain(Struct):
    out = Array(np.int32)


class Special(Plain):
    added = Field(np.int32)


class MoreSpecial(Special):
    pass


@routine
def amount(job: Plain, index: Value):
    return index


@c.specialises(amount)
def special_amount(job: Special, index: Value):
    return index + job.added


@routine
def fill(job: Plain, index: Value):
    job.out[index] = amount(job, index)


@kernel()
def fill_plainly(job: Plain, index: Value):
    fill(job, index)


@kernel()
def fill_specially(job: MoreSpecial, index: Value):
    fill(job, index)


def test_a_routine_is_specialised_by_the_kernels_struct_or_its_base(backend):
    job = MoreSpecial(out=backend.zeros(4, np.int32), added=10)
    run(backend, job, (fill_plainly, 2), (fill_specially, range(2, 4)))
    assert backend.download(job.out).tolist() == [0, 1, 12, 13]


class Census(Struct):
    homes = Input(np.int32)
    counts = Array(np.int32)


@kernel(lanes=True, grain=256)
def count_in_homes(job: Census, index: Value):
    home = job.homes[index]
    waiting = index % 5 != 0
    while any_lane(waiting):
        one = first_lane(home, waiting)
        job.counts.atomic_count(one, waiting & (home == one))
        waiting = waiting & (home != one)


@pytest.mark.parametrize("run", [1, 3, 20, 100])
def test_atomic_count_counts_each_lane_once_however_many_share_an_index(backend, run):
    homes = np.random.default_rng(run).integers(0, 7, COUNT).repeat(run)[:COUNT]
    job = Census(homes=backend.upload(homes, np.int32), counts=backend.zeros(7, np.int32))
    backend.stream().run(job, [(count_in_homes, COUNT)]).synchronize()
    assert backend.download(job.counts).tolist() == np.bincount(homes[np.arange(COUNT) % 5 != 0], minlength=7).tolist()
