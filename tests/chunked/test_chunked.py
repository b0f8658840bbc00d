"""Dask arrays give the result in memory, lazily, for any chunking."""

import os
import pickle
import subprocess
import sys
from random import Random

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback
from dask.core import flatten

import sash
from sash.chunked import rereading
from sash.chunked.pooling import pool
from sash.dialects import onnx, paddle, plain, tensorflow, torch
from sash.runtime import program
from sash.runtime.threads import ThreadPool
from tests.conformance.cases import read_cases
from tests.conformance.test_recorded import check
from tests.problems import assert_matches_reference, random_input, random_problem

SEEDS = int(os.environ.get("SASH_TEST_SEEDS", 0))


def forbidden(*_, **__):
    raise AssertionError("it was computed")


@pytest.fixture(autouse=True)
def nothing_computes_by_itself():
    with dask.config.set(scheduler=forbidden):
        yield


def compute(*arrays):
    """Each chunk has the shape and the type that its array declares."""
    for array in arrays:
        chunks = dask.get(dict(array.dask), list(flatten(array.__dask_keys__())))
        for at, chunk in zip(np.ndindex(*array.numblocks), chunks, strict=True):
            assert (chunk.shape, chunk.dtype) == (tuple(map(tuple.__getitem__, array.chunks, at)), array.dtype)
    return dask.compute(*arrays, scheduler="sync")


def chunked(random, x, most=30):
    """Regular, uneven and empty chunks, up to about `most` of them."""
    chunks = [(size,) for size in x.shape]
    for axis in random.sample(range(x.ndim), x.ndim):
        size, count = x.shape[axis], random.randint(1, min(most, 9))
        if size and random.random() < 0.4:
            (chunks[axis],) = da.core.normalize_chunks(-(-size // count), (size,))
        else:
            chunks[axis] = tuple(np.diff([0, *sorted(random.choices(range(size + 1), k=count - 1)), size]).tolist())
        most = max(1, most // len(chunks[axis]))
    return da.from_array(x, chunks=tuple(chunks))


@pytest.mark.parametrize("seed", range(SEEDS or 25))
def test_random_pooling(seed):
    random = Random(seed)
    problem = random_problem(random, inner=random.choice([1, 1, 2]))
    x = random_input(random, problem.shape, problem.dtype)
    assert_matches_reference(problem, x, compute(*pool(problem, chunked(random, x))))


@pytest.mark.parametrize("case", read_cases()[:: 1 if SEEDS else 83], ids=lambda case: f"{case.id}-{case.op}")
def test_recorded_cases(case):
    def evaluate(op, *inputs):
        random = Random(case.id)
        result = op(*(chunked(random, x, 12) if number < 2 else x for number, x in enumerate(inputs)))
        return compute(*result) if isinstance(result, tuple) else compute(result)[0]

    check(case, evaluate)


@pytest.mark.parametrize("seed", range(SEEDS or 8))
def test_random_convolution(seed):
    """Of small whole numbers, so that every order of the additions gives the same sum."""
    random, numbers = Random(seed), np.random.default_rng(seed)
    rank, groups, transposed = random.choice([1, 1, 2]), random.choice([1, 1, 2, 5]), seed % 2
    reads, writes, dtype = random.choice([1, 2, 9]), random.choice([1, 3]), random.choice(["f4", "f4", ">f8", "f2"])
    kernel, stride, dilation = (random.choices(sizes, k=rank) for sizes in ([1, 2, 3, 7], [1, 1, 2, 9], [1, 1, 2, 8]))
    padding = [random.choices([0, 0, 1, 3, 14], k=2) for _ in kernel]
    least = [
        sum(sides) // step + 2 if transposed else max(1, (taps - 1) * gap + 1 - sum(sides))
        for taps, step, gap, sides in zip(kernel, stride, dilation, padding, strict=True)
    ]
    shape = [*random.choice([[], [1], [3]]), groups * reads, *(size + random.randint(0, 20) for size in least)]
    sides = (groups * reads, writes) if transposed else (groups * writes, reads)
    x, weight, bias = (
        numbers.integers(-2, 3, size).astype(dtype) for size in (shape, (*sides, *kernel), groups * writes)
    )
    extra = {"output_padding": [random.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]}
    make = plain.conv_transpose if transposed else plain.conv
    op = make(stride=stride, padding=padding, dilation=dilation, groups=groups, **(extra if transposed else {}))
    (result,) = compute(op.bind(weight, bias)(chunked(random, x)))
    np.testing.assert_array_equal(result, sash.reference.evaluate(op, x, weight, bias), strict=True)


@pytest.mark.parametrize("seed", range(SEEDS or 10))
def test_unpooling_with_any_indices(seed):
    random, numbers = Random(seed), np.random.default_rng(seed)
    axes = random.choice([(0,), (1,), (0, 1), (1, 2), (0, 2), (0, 1, 2)])
    x = numbers.standard_normal([random.randint(1, 12) for _ in range(3)])
    size = [random.choice([x.shape[axis], random.randint(1, 25)]) for axis in axes]
    indices = numbers.integers(-1, np.prod(size), x.shape, random.choice(["int64", "int32"]))
    op = plain.max_unpool(size=size, axes=axes)
    (result,) = compute(op(chunked(random, x), chunked(random, indices)))
    np.testing.assert_array_equal(result, sash.reference.evaluate(op, x, indices), strict=True)


def test_unpooling_what_was_pooled_sends_nothing_far():
    x = np.random.default_rng(0).standard_normal((41, 50))
    options = {"stride": 2, "padding": 1}
    result = sash.max_unpool(
        *sash.max_pool(da.from_array(x, 10), 3, return_indices=True, **options), 3, size=x.shape, **options
    )
    expected = sash.max_unpool(*sash.max_pool(x, 3, return_indices=True, **options), 3, size=x.shape, **options)
    np.testing.assert_array_equal(compute(result)[0], expected)
    found = dask.get(dict(result.dask), [key for key in result.dask if "strays" in key[0]])
    assert {len(strays.values) for strays in found} == {0}


@pytest.mark.parametrize(
    "op",
    [
        plain.adaptive_max_pool(1, axes=(1, 2), return_indices=True),
        plain.min_pool(9, stride=2, padding=4, axes=(1, 2), skip_nan=True, return_indices=True),
        plain.adaptive_avg_pool((2, 3), axes=(1, 2), skip_nan=True),
        plain.lp_pool(10, p=np.inf, axes=(1, 2)),
        plain.lp_pool(10, p=3, axes=(1, 2), skip_nan=True),
        tensorflow.max_pool_with_argmax(10, 1, "VALID", include_batch_in_index=True),
        onnx.MaxPool(kernel_shape=[9, 2], storage_order=1, return_indices=True),
    ],
    ids=repr,
)
def test_ties_and_nan_across_stages(op):
    x = np.random.default_rng(1).integers(0, 2, (2, 11, 13, 2)).astype(np.float32)
    x[0, 2, 9] = x[0, 3, 1] = x[1, :, :, 1] = np.nan
    results = op(da.from_array(x, (1, 4, 5, 2)))
    results = results if isinstance(results, tuple) else (results,)
    assert any("partial" in key[0] for key in results[0].dask)
    assert_matches_reference(op.resolve(x), x, compute(*results))


def test_partial_sums_are_wide():
    x = da.from_array(np.float16([60000] * 6 + [-60000] * 6 + [1] * 6), 3)
    assert compute(sash.sum_pool(x, 18))[0].tolist() == [6]
    assert compute(sash.conv(x[np.newaxis], np.ones((1, 1, 18), np.float16)))[0].tolist() == [[6]]
    assert compute(sash.sum_pool(da.from_array(np.int64([2**60, 1] * 4), 2), 8))[0].tolist() == [2**62 + 4]


def test_indices_past_32_bits():
    x = da.zeros((2**17, 2**17), dtype="uint8", chunks=(2**10, 2**17)).rechunk((2**16, 2**17))
    with pytest.raises(sash.SashError, match="past the limit of int32"):
        paddle.max_pool2d(2, return_mask=True)(x[np.newaxis, np.newaxis].astype("float32"))
    x = da.ones((2**17, 2**17), dtype="uint8", chunks=((2**17 - 2, 2),) * 2)
    _, indices = sash.max_pool(x, 2, return_indices=True)
    assert indices.blocks[-1, -1].compute(scheduler="sync").tolist() == [[(2**17 - 2) * (2**17 + 1)]]


@pytest.mark.parametrize(
    ("apply", "expected"),
    [
        (lambda x: sash.max_pool(x, 2, stride=20), {0, 4, 8}),
        (lambda x: sash.sum_pool(x, 2, stride=50, dilation=30), {0, 6}),
        (lambda x: sash.conv(x[np.newaxis], np.ones((1, 1, 2)), stride=50, dilation=30), {0, 6}),
        (lambda x: sash.avg_pool(x, 3, stride=1, padding=1).blocks[4], {3, 4, 5}),
        (lambda x: sash.adaptive_avg_pool(x, 7).blocks[1], {1, 2}),
    ],
)
def test_only_covered_chunks_are_read(apply, expected):
    read = set()

    def note(block, block_id):
        read.add(block_id[0])
        return block

    compute(apply(da.ones(50, chunks=5).map_blocks(note, meta=np.empty(0))))
    assert read == expected


def test_graphs_are_linear_and_no_task_takes_many_chunks():
    for apply in (
        lambda x: sash.adaptive_avg_pool(x, 1),
        lambda x: sash.max_pool(x, 3, stride=2, padding=1),
        lambda x: sash.conv(x, np.ones((1, len(x), 1))),
        lambda x: sash.max_unpool(x, x.astype(int), 2),
    ):
        small, large = (dict(apply(da.ones((rows, 50), chunks=10)).dask) for rows in (100, 1000))
        assert len(large) <= 11 * len(small)
        assert max(len(getattr(task, "dependencies", ())) for task in large.values()) <= 19


def compute_holding(array):
    """The result, and the most bytes that waited between tasks."""
    held = []

    def note(key, result, graph, state, worker):
        held.append(sum(getattr(value, "nbytes", 0) for value in state["cache"].values()))

    with Callback(posttask=note):
        return array.compute(scheduler="sync"), max(held)


@pytest.mark.parametrize("size", [1, 7])
def test_long_windows_keep_few_chunks_in_memory(size):
    x = da.ones((32 * 40, 32 * 5), chunks=32)
    result, held = compute_holding(sash.adaptive_avg_pool(x, size))
    assert (result == 1).all()
    assert held <= 4 * x.blocks[0, 0].nbytes


class File:
    """An array that counts its reads, and has no `nbytes` that would count as held."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.ndim, self.reads = array, array.shape, array.dtype, array.ndim, 0

    def __getitem__(self, region):
        self.reads += self.array[region].size > 0
        return self.array[region].copy()


@pytest.mark.parametrize(("window", "reads"), [(2, 1), (3, 2)])
def test_overlapping_windows_keep_few_chunks_of_a_file(monkeypatch, window, reads):
    monkeypatch.setattr(rereading, "LEAST_BYTES", 0)
    monkeypatch.setattr(rereading, "_FILES", ["tests"])
    file = File(np.random.default_rng(0).random((64 * 12, 64 * 12)))
    x = da.from_array(file, 64)
    result, held = compute_holding(sash.max_pool(x, window, stride=2).sum())
    assert result == pytest.approx(sash.max_pool(file.array, window, stride=2).sum())
    assert held <= 4 * x.blocks[0, 0].nbytes
    assert file.reads <= reads * x.npartitions


@pytest.mark.parametrize(
    "make",
    [
        lambda: da.from_zarr(zarr.create_array({}, data=np.arange(800).reshape(2, 20, 20), chunks=(1, 8, 8)))[1].T / 4,
        lambda: da.random.default_rng(0).random((20, 20), chunks=8).astype("f4"),
        lambda: da.random.random((20, 20), chunks=8),
    ],
)
def test_chunks_that_are_read_again_are_the_same(monkeypatch, make):
    monkeypatch.setattr(rereading, "LEAST_BYTES", 0)
    x = make()
    assert len(rereading.rereads(x)) == x.npartitions
    result = sash.max_pool(x, 3, stride=1)
    (cells,), (corner,) = compute(x), compute(dask.optimize(result[:3, :3])[0])
    np.testing.assert_array_equal(compute(result)[0], sash.max_pool(cells, 3, stride=1))
    np.testing.assert_array_equal(corner, sash.max_pool(cells[:5, :5], 3, stride=1))


def test_a_function_of_the_user_runs_once_for_a_chunk(monkeypatch):
    monkeypatch.setattr(rereading, "LEAST_BYTES", 0)
    calls = []
    x = da.from_array(File(np.ones(40)), 10).map_blocks(lambda block: calls.append(1) or block, meta=np.empty(0))
    sash.max_pool(x * 2, 3, stride=1).compute(scheduler="sync")
    assert len(calls) == 4


def test_regular_chunks_stay_regular():
    x = da.ones((100, 100), chunks=(30, 25))
    assert sash.avg_pool(x, 5, stride=1, padding="same").chunks == x.chunks
    assert sash.max_pool(x, 3, ceil_mode=True).chunks == ((10, 10, 10, 4), (8, 8, 8, 8, 2))


def test_names_are_deterministic():
    x, weight = da.ones((1, 8, 8), chunks=4), np.ones((1, 1, 2, 2))

    def names():
        arrays = [sash.max_pool(x, 2), sash.min_pool(x, 2), sash.max_pool(x.rechunk(2), 2), sash.max_pool(x + 1, 2)]
        arrays += [sash.conv(x, weight), sash.conv(x, 2 * weight), sash.conv(x, weight, [1.0])]
        arrays += [unpool(2)(x, x.astype(int)) for unpool in (plain.max_unpool, torch.max_unpool2d)]
        return [pickle.loads(pickle.dumps(array)).name for array in arrays]

    assert names() == names()
    assert len(set(names())) == len(names())


def test_empty_arrays():
    x = da.ones((0, 2, 6, 6), chunks=3)
    values, indices = sash.max_pool(x, 2, return_indices=True)
    results = compute(values, indices, sash.max_unpool(values, indices, 2), sash.conv(x, np.ones((5, 2, 3, 3))))
    assert [result.shape for result in results] == [(0, 2, 3, 3), (0, 2, 3, 3), (0, 2, 6, 6), (0, 5, 4, 4)]


X, WEIGHT = da.ones((1, 1, 6), chunks=2), np.ones((1, 1, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sash.max_pool(X[X > 0], 2), "compute_chunk_sizes"),
        (lambda: sash.max_pool(da.ma.masked_less(X, 0), 1), "masked"),
        (lambda: compute(sash.max_pool(X.map_blocks(np.ma.array, meta=np.empty((0, 0, 0))), 1)), "masked"),
        (lambda: sash.conv(X, np.ma.array(WEIGHT)), "masked"),
        (lambda: sash.max_pool(dask.delayed(np.ones)(4), 2), "not a Dask array"),
        (lambda: sash.max_pool([X, X], 1), "dask.array.stack"),
        (lambda: sash.max_pool([[X], [X]], 1), "dask.array.stack"),
        (lambda: sash.max_pool(X, 1, out=np.ones(X.shape)), "store"),
        (lambda: plain.conv().bind(WEIGHT)(X, accumulate=True), "store"),
        (lambda: sash.max_pool(X, (9,)), "spans 9 cells"),
        (lambda: sash.max_pool(X.astype(complex), 1), "not supported"),
        (lambda: plain.max_pool(1).vjp(X), "a gradient"),
        (lambda: plain.max_pool(1).backward(X, np.ones(X.shape)), "a gradient"),
        (lambda: plain.conv().vjp(X, WEIGHT), "a gradient"),
        (lambda: plain.max_unpool(1).vjp(X, X.astype(int)), "a gradient"),
        (lambda: plain.conv().bind(X), "bind"),
        (lambda: sash.max_unpool(X, X, 1), "must be integers"),
        (lambda: compute(sash.max_unpool(X, 99 * X.astype(int), (2,))), "index 99 is outside"),
        (lambda: onnx.MaxUnpool([2])(X, X.astype(int), da.from_array([1, 1, 12])), "shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sash.SashError, match=message):
        call()


def test_a_task_uses_one_thread(monkeypatch, threads):
    threads(2)
    monkeypatch.setattr(program, "_CYCLES_FOR_A_THREAD", 1)
    woken = []
    monkeypatch.setattr(ThreadPool, "wake", lambda self, count, available: woken.append(count))
    x = np.ones((4, 1, 211, 223), np.float32)
    for apply in (lambda x: sash.max_pool(x, 2), lambda x: sash.conv(x, np.ones((1, 1, 1, 1), np.float32))):
        compute(apply(da.from_array(x, (2, 1, -1, -1))))
        assert set(woken) == {1}
        apply(x)
        assert max(woken) == sash.get_num_threads() == 2
        woken.clear()


def test_numpy_calls_do_not_import_dask():
    script = "import sash, sash.cli, sys; sash.max_pool([1, 2], 2); assert not {'dask', 'zarr'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "make",
    [lambda: da.random.default_rng(0).choice(10**9, (20, 20), chunks=8), lambda: da.from_array(File(np.ones(40)), 10)],
)
def test_a_chunk_that_may_differ_is_not_read_again(monkeypatch, make):
    monkeypatch.setattr(rereading, "LEAST_BYTES", 0)
    assert not rereading.rereads(make())
