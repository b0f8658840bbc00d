"""The three matrices of Winograd's F(m, r), by Toom and Cook's construction, and code that applies them."""

import functools
from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import NamedTuple

from sash.jit.values import Value

MatrixRow = tuple[float, ...]
Matrix = tuple[MatrixRow, ...]

# F(m, r) evaluates its polynomials at the first m + r - 2 of these points, and at infinity. The first five err a
# quarter as much as the usual 0, ±1, ±2. Opposite points come in pairs, which share their even and odd terms.
_POINTS = tuple(map(Fraction, ("0", "5/8", "-5/8", "3/2", "-3/2", "1")))
_USUAL_POINTS = _POINTS[:5]
_ZERO = Fraction(0)


class Form(NamedTuple):
    """F(m, r) gives m outputs of r taps."""

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        """It reads so many cells, too."""
        return self.outputs + self.taps - 1

    def points_among(self, larger: "Form") -> list[int]:
        """Where its points lie among those of a form with the same taps. The point at infinity comes last."""
        return [*range(self.points - 1), larger.points - 1]


def most_points(axes: int) -> int:
    """Errors multiply over the axes. Six points err 2.9 times as much as a direct sum does, and seven 6.3 times."""
    return len(_POINTS if axes == 1 else _USUAL_POINTS) + 1


class Matrices(NamedTuple):
    """m outputs = output @ ((weight @ r taps) * (input @ m + r - 1 cells))."""

    input: Matrix
    weight: Matrix
    output: Matrix


@functools.cache
def matrices(form: Form) -> Matrices:
    """A point's transformed weight is the same for every m, so one packed copy serves every m up to its own."""
    points, (outputs, taps) = _POINTS[: form.points - 1], form
    inputs = [[*_with_roots([other for other in points if other != point]), _ZERO] for point in points]
    inputs.append(_with_roots(points))
    weights = [[point**tap / _scale(point, _USUAL_POINTS) for tap in range(taps)] for point in points]
    weights.append([Fraction(tap == taps - 1) for tap in range(taps)])
    results = [
        [point**output * _scale(point, _USUAL_POINTS) / _scale(point, points) for point in points]
        + [Fraction(output == outputs - 1)]
        for output in range(outputs)
    ]
    return Matrices(*(tuple(tuple(map(float, row)) for row in matrix) for matrix in (inputs, weights, results)))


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


def apply(along: Sequence[Matrix], values: Sequence[Value]) -> list[Value]:
    """Multiply by a matrix along each of one or two axes. The vectors are a square, in row-major order."""
    side = len(along[-1][0])
    rows = [_times(along[-1], values[start : start + side]) for start in range(0, len(values), side)]
    if len(along) == 1:
        return rows[0]
    columns = [_times(along[0], column) for column in zip(*rows, strict=True)]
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
