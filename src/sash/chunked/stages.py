"""Windows over many chunks: a partial result from each chunk, how two merge, and what is left to do at the end."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sash.chunked.sections import pool_block
from sash.chunked.tasks import along
from sash.geometry.axes import inside
from sash.geometry.policies import Extremum, Total
from sash.problems import Array, DType, Pooling, is_float

# Of an extremum: the values, and perhaps their indices. Of a total: the sums, and perhaps the numbers of NaN skipped.
Partial = list[Array]


@np.errstate(all="ignore")
def begin(problem: Pooling, outputs: Sequence[range], cells: Sequence[range], x: Array) -> Partial:
    total = problem.reduction
    if isinstance(total, Extremum):
        return pool_block(problem, outputs, cells, x, partial=True)

    def sums(terms: Array, policy: Total, dtype: str) -> Array:
        native = terms.dtype if terms.dtype.isnative else terms.dtype.newbyteorder()
        summing = replace(problem, reduction=policy, dtype=native, result_dtype=np.dtype(dtype))
        return pool_block(summing, outputs, cells, terms, partial=True)[0]

    if problem.stays_integer:
        return [sums(x, Total(), "uint64" if problem.dtype.kind == "u" else "int64")]
    if total.power == 1 or total.absolute or total.power % 2 == 0:
        norm = Total(power=total.power, absolute=total.absolute, skip_nan=total.skip_nan)
        partial = [sums(x, norm, "float64") ** total.power]
    else:  # terms of both signs may cancel, which they would not do exactly after a root and its undoing
        partial = [sums(np.power(x.astype(np.float64), total.power), Total(skip_nan=total.skip_nan), "float64")]
    if total.skip_nan and total.counted and is_float(problem.dtype):
        partial.append(sums(np.isnan(x), Total(), "int64"))
    return partial


@np.errstate(all="ignore")
def merge(problem: Pooling, *partials: Partial) -> Partial:
    extremum = problem.reduction
    if isinstance(extremum, Total):
        combine: np.ufunc = np.add
    elif problem.numbering:
        return functools.reduce(functools.partial(_winners, extremum), partials)
    elif extremum.skip_nan:
        combine = np.fmax if extremum.largest else np.fmin
    else:
        combine = np.maximum if extremum.largest else np.minimum
    return [functools.reduce(combine, arrays) for arrays in zip(*partials, strict=True)]


def _winners(extremum: Extremum, first: Partial, second: Partial) -> Partial:
    """Of equal cells the first in row-major order wins, and of NaN the last."""
    (a, a_index), (b, b_index) = first, second
    wins = (b > a if extremum.largest else b < a) | ((b == a) & (b_index < a_index))
    wins |= (b != b) & ((a == a) | (b_index > a_index))
    wins = (b_index >= 0) & (wins | (a_index < 0))
    return [np.where(wins, b, a), np.where(wins, b_index, a_index)]


@np.errstate(all="ignore")
def finish(problem: Pooling, outputs: Sequence[range], partial: Partial) -> list[Array]:
    total = problem.reduction
    if isinstance(total, Extremum):
        return partial
    sums, counts = partial[0], _counts(problem, total, outputs) - sum(partial[1:])
    divisors = np.maximum(counts, total.empty_is_zero) * total.divisor
    if problem.stays_integer:
        divisors = divisors.astype(sums.dtype)
        return [((sums - np.fmod(sums, divisors)) // divisors).astype(problem.result_dtype)]
    means, root = sums / divisors, 1 / total.power
    roots = np.copysign(np.abs(means) ** root, means) if total.signed_root else np.power(means, root)
    return [_converted(roots, problem.result_dtype)]


def _counts(problem: Pooling, total: Total, outputs: Sequence[range]) -> Array:
    counts = np.ones((1,) * len(outputs))
    for number, axis in zip(problem.axes, problem.windows, strict=True) if total.counted else ():
        taps = [len(inside(axis.window(output), *total.counted_range(axis))) for output in outputs[number]]
        counts = counts * along(np.array(taps), number, len(outputs))
    return counts


def _converted(values: Array, dtype: DType) -> Array:
    """As kernels convert: to the nearest even integer that the type holds, and NaN to 0."""
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        values = np.rint(np.nan_to_num(values)).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return values.astype(dtype)
