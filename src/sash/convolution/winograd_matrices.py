"""The three matrices of Winograd's F(m, 3), by Toom and Cook's construction, and code that applies them."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import NamedTuple

from sash.jit.values import Value

MatrixRow = tuple[float, ...]

# F(4, 3) evaluates its polynomials at these points and at infinity. They err a quarter as much as the usual 0, ±1, ±2.
# Opposite points come in pairs, which share their even and odd terms. F(m, 3) takes the first m + 1 of them, and the
# same transformed weights, so one packed copy serves every m up to its own.
_POINTS = tuple(map(Fraction, ("0", "5/8", "-5/8", "3/2", "-3/2")))
OUTPUT_SIZES = (2, 3, 4)
_ZERO = Fraction(0)


class Matrices(NamedTuple):
    """m outputs = output @ ((weight @ 3 taps) * (input @ m + 2 cells))."""

    input: tuple[MatrixRow, ...]
    weight: tuple[MatrixRow, ...]
    output: tuple[MatrixRow, ...]


@functools.cache
def matrices(outputs: int) -> Matrices:
    points = _POINTS[: outputs + 1]
    inputs = [[*_with_roots([other for other in points if other != point]), _ZERO] for point in points]
    inputs.append(_with_roots(points))
    weights = [[point**tap / _scale(point, _POINTS) for tap in range(3)] for point in points]
    results = [
        [point**output * _scale(point, _POINTS) / _scale(point, points) for point in points]
        + [Fraction(output == outputs - 1)]
        for output in range(outputs)
    ]
    exact = inputs, [*weights, [_ZERO, _ZERO, Fraction(1)]], results
    return Matrices(*(tuple(tuple(map(float, row)) for row in matrix) for matrix in exact))


def shared_points(outputs: int, among: int, axes: int) -> list[int]:
    """Where the points of F(outputs, 3) lie among those of F(among, 3), in row-major order over one or two axes."""
    along_one = [*range(outputs + 1), among + 1]  # The point at infinity comes last.
    return along_one if axes == 1 else [row * (among + 2) + column for row in along_one for column in along_one]


def _scale(point: Fraction, points: Sequence[Fraction]) -> Fraction:
    """The denominator of the point's Lagrange polynomial."""
    return prod((point - other for other in points if other != point), start=Fraction(1))


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients, from the constant up, of the product of (x - root)."""
    coefficients = [Fraction(1)]
    for root in roots:
        coefficients = [
            low - root * high for low, high in zip([_ZERO, *coefficients], [*coefficients, _ZERO], strict=True)
        ]
    return coefficients


def apply(matrix: Sequence[MatrixRow], values: Sequence[Value], axes: int) -> list[Value]:
    """Multiply by the matrix along each of one or two axes. The vectors are a square, in row-major order."""
    if axes == 1:
        return _times(matrix, values)
    side = len(matrix[0])
    rows = [_times(matrix, values[start : start + side]) for start in range(0, side * side, side)]
    columns = [_times(matrix, column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _alternated(row: Sequence[float]) -> MatrixRow:
    return tuple(-entry if place % 2 else entry for place, entry in enumerate(row))


def _times(matrix: Sequence[MatrixRow], values: Sequence[Value]) -> list[Value]:
    columns = list(zip(*matrix, strict=True))
    # Where two columns belong to opposite points, even rows need only their sum, and odd rows their difference.
    even, odd, rows = list(values), list(values), [list(row) for row in matrix]
    for place in range(len(columns) - 1):
        if columns[place + 1] == _alternated(columns[place]) and len(matrix) < len(columns):
            even[place], odd[place] = values[place] + values[place + 1], values[place] - values[place + 1]
            for row in rows:
                row[place + 1] = 0.0
    results: list[Value] = []
    while (number := len(results)) < len(rows):
        row, terms = rows[number], odd if number % 2 else even
        if len(matrix) >= len(columns) and matrix[number + 1 : number + 2] == (_alternated(row),):
            low, high = _dot(row[::2], terms[::2]), _dot(row[1::2], terms[1::2])
            results += [low + high, low - high]
        else:
            results.append(_dot(row, terms))
    return results


def _dot(row: Sequence[float], values: Sequence[Value]) -> Value:
    terms = sorted(((entry, value) for entry, value in zip(row, values, strict=True) if entry), key=lambda t: t[0] != 1)
    (entry, total), *rest = terms
    total = total if entry == 1 else total * entry
    for entry, value in rest:
        total = (
            total + value if entry == 1 else total - value if entry == -1 else value.intrinsic("fmuladd", entry, total)
        )
    return total
