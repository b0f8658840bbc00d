"""Seeded random problems, layouts and epilogues, and the comparison of a pooling with the reference."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from sash.epilogue import PLAIN, Activation, Epilogue
from sash.geometry import rules
from sash.geometry.axes import Axis, adaptive
from sash.geometry.borders import Border
from sash.geometry.policies import Extremum, Numbering, Total
from sash.problems import Pooling, is_float
from sash.reference.epilogue import apply_epilogue
from sash.reference.pooling import pool
from sash.runtime.layout import Layout

FLOATS = ["float32"] * 5 + ["float64", "float16", ml_dtypes.bfloat16]
INTEGERS = ["uint8", "uint8", "int8", "uint16", "int16", "int32", "uint32", "int64", "uint64", "bool"]

# The documented bound on a sum's error, as a share of the sum of its terms' sizes, beyond the last rounding.
SUM_BOUND = {4: 2e-5, 8: 1e-12}


# The documented bound on an activation's error, as a share of its input's size or of 1, whichever is larger.
ACTIVATION_BOUND = 2e-7

ACTIVATIONS = [
    Activation("clip", -0.5, 1.25),
    Activation("leaky_relu", 0.1),
    Activation("elu", 0.75),
    Activation("hard_sigmoid", 1 / 6, 0.5),
    *map(Activation, ["relu", "prelu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "hard_swish"]),
]


def random_epilogue(random, *dtypes):
    """Half are plain. The types are those that the arithmetic must be wide enough for."""
    if random.random() < 0.5 or not all(map(is_float, dtypes)):
        return PLAIN
    is_double = any(dtype.itemsize == 8 for dtype in dtypes)
    activations = [own for own in ACTIVATIONS if not (is_double and own.is_transcendental)]
    return Epilogue(*(random.random() < 0.5 for _ in range(3)), random.choice([None, None, *activations]))


def epilogue_inputs(random, epilogue, residual, channel_axis, dtype):
    """The layout and the values of each operand. `residual` is that one's layout, and the others have the type."""
    numbers, channels = (
        np.random.default_rng(random.getrandbits(32)),
        Layout.dense((residual.shape[channel_axis],), dtype),
    )
    layouts = {name: residual if name == "residual" else channels for name in epilogue.operands}
    return {name: (own, numbers.uniform(-1, 1, own.shape).astype(own.dtype)) for name, own in layouts.items()}


def bound_after(epilogue, results, bound, operands, channel_axis, itemsize):
    """What an error of `bound` in the results may become, with the epilogue's own roundings in floats of that size."""
    if not epilogue.changes_values:
        return bound
    sizes = {name: abs(values.astype(float)) for name, values in operands.items()}
    largest = apply_epilogue(epilogue._replace(activation=None), abs(results), sizes, channel_axis)
    # No scale is larger than 1, and no activation is steeper than hard swish.
    rounding = 3 * float(np.finfo(f"f{itemsize}").eps) * largest
    return 1.5 * (bound + rounding) + bool(epilogue.activation) * (
        ACTIVATION_BOUND if itemsize == 4 else 1e-15
    ) * np.maximum(largest, 1)


def random_border(random, axis, dtype):
    """A border, a crop, both or neither."""
    if not isinstance(axis, Axis):
        return axis
    left, right = (random.choice([side, side, side, -random.randint(1, 3)]) for side in (axis.left, axis.right))
    constant = Border("constant", random.choice([0, 1] + [-2.5] * is_float(dtype)))
    border = random.choice([None, constant, *map(Border, ["reflect", "symmetric", "edge", "wrap"])])
    other = replace(axis, left=left, right=right, overhang=axis.overhang * (right >= 0), border=border)
    return other if other.outputs > 0 else axis


class Gaps:
    """Makes layouts that are views of larger arrays, in the same way for every size."""

    def __init__(self, random, rank, share=0.25):
        has_gaps = random.random() < share
        self._extra = [has_gaps * random.choice([0, 0, 1, 5]) for _ in range(rank)]
        self._step = 2 if has_gaps and random.random() < 0.15 else 1

    def layout(self, shape, dtype, order=None):
        larger = Layout.dense(tuple(map(sum, zip(shape, self._extra, strict=True))), dtype, order)
        return Layout(shape, dtype, tuple(pitch * self._step for pitch in larger.pitches))


def random_windows(random, size, widest):
    kind = random.random()
    if kind < 0.12:
        return adaptive(size, random.randint(1, size + 3))
    if kind < 0.2:
        return adaptive(size, random.randint(1, 3))
    while True:
        kernel = random.choice([1, 2, 2, 3, 3, 3, 4, 5, random.randint(1, widest), random.randint(1, widest)])
        stride = random.choice([1, 1, 1, 2, 2, 3, 4, kernel, random.randint(1, 12)])
        left, right = (random.choice([0, 0, 1, kernel // 2, random.randint(0, kernel + 10)]) for _ in range(2))
        axis = Axis(size, kernel, stride, random.choice([1, 1, 1, 1, 2, 3]), left, right)
        axis = random.choice([rules.full, rules.ceil, rules.same, lambda floor: floor])(axis)
        if axis.outputs > 0:
            return axis


def random_reduction(random, dtype):
    """The reduction, the numbering of its indices and its result's type."""
    floating = is_float(dtype)
    if random.random() < 0.55:
        numbering = random.choice([None, None, None, Numbering(), Numbering(dtype="int32"), Numbering("tensor", True)])
        special = [Extremum(skip_nan=True), Extremum(floor="own"), Extremum(floor="float32")] if floating else []
        return random.choice([Extremum(), Extremum(), Extremum(largest=False), *special]), numbering, dtype
    counted = random.choice([None, "real", "real", "padded", "mirrored", "all"])
    if floating:
        special = [
            Total(counted, skip_nan=True),
            Total(counted, divisor=-3.0, empty_is_zero=True),
            Total(power=random.choice([2.0, 3.0, 1.5]), absolute=True),
        ]
        return random.choice([Total(counted)] * 4 + special), None, dtype
    if counted is None:
        return Total(), None, np.dtype("uint64" if dtype.kind == "u" else "int64")
    if dtype == np.int64:
        return Total("all", truncate=True), None, dtype
    results = ["float64", "float32"] + [dtype] * (dtype.kind != "b" and dtype.itemsize < 4)
    return Total(counted), None, np.dtype(random.choice(results))


def random_problem(random, *, inner=None, whole=False, dtypes=(*FLOATS, *FLOATS, *INTEGERS)):
    """Axes are (outer, pooled..., inner), in that order in memory."""
    rank = random.choice([1, 1, 2, 2, 2, 2, 3, 4])
    longest = {1: 700, 2: 70, 3: 12, 4: 5}[rank]
    sizes = [random.choice([random.randint(1, 9), random.randint(1, longest)]) for _ in range(rank)]
    sizes = [min(size, longest) for size in sizes]
    windows = tuple(adaptive(size, 1) if whole else random_windows(random, size, longest // 3 + 2) for size in sizes)
    inner = inner or random.choice([1, 1, 1, 1, 2, 3, 3, 4, 8, 16, random.randint(5, 150)])
    shape = (random.choice([1, 2, 3, 19 if whole or rank == 1 else 1]), *sizes, inner)
    dtype = np.dtype(random.choice(dtypes))
    reduction, numbering, result = random_reduction(random, dtype)
    problem = Pooling(shape, tuple(range(1, rank + 1)), windows, reduction, numbering, dtype, result)
    return problem if _is_quick(windows) else random_problem(random, inner=inner, whole=whole, dtypes=dtypes)


def with_borders(random, problem):
    return replace(problem, windows=tuple(random_border(random, axis, problem.dtype) for axis in problem.windows))


def _is_quick(windows):
    """For the reference."""
    taps = np.prod([axis.outputs * (axis.kernel if axis.border else min(axis.kernel, axis.size)) for axis in windows])
    return taps <= 12_000 and np.prod([axis.outputs for axis in windows]) <= 2500


def nearby(random, size):
    """Often the same, as a kernel may have it compiled in."""
    return random.choice([size, size, max(1, size + random.randint(-9, 9)), random.randint(1, size + size // 2 + 2)])


def _resized_windows(random, axis):
    size = nearby(random, axis.size)
    if not isinstance(axis, Axis):
        return adaptive(size, nearby(random, axis.outputs))
    if axis == adaptive(axis.size, 1):
        return adaptive(size, 1)
    left, right = (
        random.choice([side, side, side, random.randint(0, abs(side) + 2)]) for side in (axis.left, axis.right)
    )
    return replace(axis, size=size, left=left, right=right, overhang=axis.overhang * (right >= 0))


def resized(random, problem):
    """The same windows on an input of another size, or None."""
    windows, inner = tuple(_resized_windows(random, axis) for axis in problem.windows), problem.shape[-1]
    outer, inner = random.randint(1, random.choice([3, 3, 20])), random.randint(17, 150) if inner > 16 else inner
    shape = outer, *(axis.size for axis in windows), random.choice([inner, problem.shape[-1]])
    small = np.prod(shape) <= max(200_000, np.prod(problem.shape))
    usable = small and all(axis.outputs > 0 for axis in windows) and _is_quick(windows)
    return replace(problem, shape=shape, windows=windows) if usable else None


def random_input(random, shape, dtype):
    numbers = np.random.default_rng(random.getrandbits(32))
    if dtype.kind == "b":
        return numbers.random(shape) < random.choice([0.1, 0.9])
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        low, high = random.choice([(limits.min, limits.max), (limits.min, limits.min + 1), (0, 3)])
        return numbers.integers(low, high, shape, dtype, endpoint=True)
    x = random.choice([numbers.standard_normal(shape), numbers.integers(-2, 2, shape).astype(float)])
    for special in (np.nan, np.inf, -np.inf):
        x[numbers.random(shape) < random.choice([0, 0, 0, 0, 0, 1 / max(x.size, 1), 0.1, 0.9])] = special
    return x.astype(dtype)


def assert_matches_reference(problem, x, results, **operands):
    expected = pool(problem, x, **operands)
    expected = expected if isinstance(expected, tuple) else (expected,)
    assert [(a.shape, a.dtype) for a in results] == [(a.shape, a.dtype) for a in expected]
    if not is_float(problem.result_dtype):
        np.testing.assert_array_equal(results[0], expected[0])
    elif isinstance(problem.reduction, Extremum) and not problem.epilogue.changes_values:
        np.testing.assert_array_equal(results[0].astype(float), expected[0].astype(float))
    else:
        limits, itemsize = ml_dtypes.finfo(problem.result_dtype), max(problem.result_dtype.itemsize, 4)
        plain = replace(problem, epilogue=PLAIN, numbering=None, result_dtype=np.dtype(float))
        is_exact = isinstance(problem.reduction, Extremum)
        sizes = np.abs(pool(plain, x) if is_exact else pool(_of_sizes(plain), np.abs(x.astype(float))))
        with np.errstate(invalid="ignore"):
            bound = 0 if is_exact else SUM_BOUND[itemsize] * sizes
            bound = bound_after(problem.epilogue, sizes, bound, operands, problem.channel_axis, itemsize)
        rounded = np.abs(expected[0].astype(float)) if problem.epilogue.changes_values else sizes
        assert_within(results[0], expected[0], bound + float(limits.eps) * rounded + float(limits.smallest_subnormal))
    for indices, expected_indices in zip(results[1:], expected[1:], strict=True):
        np.testing.assert_array_equal(indices, expected_indices)


def _of_sizes(problem):
    """The problem with the size of each constant border's value."""
    windows = [
        replace(axis, border=replace(axis.border, value=abs(axis.border.value))) if axis.border else axis
        for axis in problem.windows
    ]
    return replace(problem, windows=tuple(windows))


def assert_within(got, expected, bound):
    got, expected = got.astype(float), expected.astype(float)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    error = np.abs(got[finite] - expected[finite])
    assert (error <= np.broadcast_to(bound, got.shape)[finite]).all(), error.max()
