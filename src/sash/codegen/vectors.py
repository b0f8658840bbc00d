"""Moving elements between the lanes of vectors."""

from collections.abc import Callable, Sequence

from sash.jit.types import U8
from sash.jit.values import Value

SEGMENT_BITS = 128  # The shuffles of x86 are cheapest within segments of this width.
SQUARE_BYTES = 32  # This is the side of what is transposed at once. A wider one would need slower shuffles.

Vectors = tuple[Value, ...]  # Their lanes move together.


def shuffled(vectors: Vectors, lanes: Sequence[int], others: Vectors | None = None) -> Vectors:
    return tuple(own.shuffle(lanes, other) for own, other in zip(vectors, others or vectors, strict=True))


def joined(before: Vectors, after: Vectors, shift: int) -> Vectors:
    """From a lane of the first on into the second. As bytes, or on x86 LLVM would take more shuffles for floats."""
    return tuple(
        a.bits_as(U8)
        .shuffle(range(shift * a.type.bytes, (shift + a.lanes) * a.type.bytes), b.bits_as(U8))
        .bits_as(a.type)
        for a, b in zip(before, after, strict=True)
    )


def phase(groups: Sequence[Vectors], remainder: int) -> tuple[Vectors, list[int]]:
    """Of 2**n groups laid end to end, every 2**n-th lane from `remainder`, and the shuffle that puts them in order.

    No step here crosses a segment. Every phase comes out in the same order, so combine them first and sort once.
    """
    lanes, stride = groups[0][0].lanes, len(groups)
    segment = min(lanes, max(stride, SEGMENT_BITS // groups[0][0].type.bits))
    held = [list(range(number * lanes, (number + 1) * lanes)) for number in range(stride)]
    while len(groups) > 1:
        picks = [
            side + start + lane
            for start in range(0, lanes, segment)
            for side in (0, lanes)
            for lane in range(remainder % 2, segment, 2)
        ]
        groups = [shuffled(a, picks, b) for a, b in zip(groups[::2], groups[1::2], strict=True)]
        held = [[(a + b)[lane] for lane in picks] for a, b in zip(held[::2], held[1::2], strict=True)]
        remainder //= 2
    return groups[0], sorted(range(lanes), key=held[0].__getitem__)


def in_order(vectors: Vectors, order: list[int]) -> Vectors:
    """Sort what was combined from phases. Unfenced, LLVM would sort each phase before combining them."""
    return vectors if order == sorted(order) else shuffled(fenced(vectors), order)


def fenced(vectors: Vectors) -> Vectors:
    """LLVM moves no shuffle of these floats into the arithmetic that made them."""
    return tuple(own if own.type.is_integer else own.intrinsic("arithmetic.fence") for own in vectors)


def folded(groups: Sequence[Vectors], combine: Callable[[Vectors, Vectors], Vectors]) -> Sequence[Vectors]:
    """Lane i of the results, laid end to end, combines all the 2**n lanes of groups[i].

    Each step pairs the groups and halves the lanes that each has, so a full set costs about one step a group.
    """
    lanes, distance = groups[0][0].lanes, 1
    while distance < lanes:
        straight = [lane + lanes * bool(lane & distance) for lane in range(lanes)]
        crossed = [(lane ^ distance) + lanes * bool(lane & distance) for lane in range(lanes)]
        pairs = zip(groups[::2], [*groups[1::2], groups[-1]], strict=False)
        groups = [combine(shuffled(a, straight, b), shuffled(a, crossed, b)) for a, b in pairs]
        distance *= 2
    return groups


def lane_sums(vectors: Sequence[Value]) -> list[Value]:
    """The sum of each vector's lanes."""
    lanes, sums = vectors[0].lanes, folded([(own,) for own in vectors], lambda a, b: (a[0] + b[0],))
    return [sums[number // lanes][0].lane(number % lanes) for number in range(len(vectors))]


def transposed(rows: Sequence[Value], side: int) -> list[Value]:
    """Transpose squares that lie side by side, of one or two segments a side. Missing rows repeat the last."""
    rows, lanes = [*rows, *[rows[-1]] * (side - len(rows))], rows[0].lanes
    segment = min(side, SEGMENT_BITS // rows[0].type.bits)
    zips = [
        [
            other + start + half + lane
            for start in range(0, lanes, segment)
            for lane in range(segment // 2)
            for other in (0, lanes)
        ]
        for half in (0, segment // 2)
    ]
    sets = [rows[start : start + segment] for start in range(0, side, segment)]
    for _ in range(segment.bit_length() - 1):  # Zipping row i with row i + n/2, log n times, transposes each segment.
        pairs = [zip(own[: segment // 2], own[segment // 2 :], strict=True) for own in sets]
        sets = [[a.shuffle(picks, b) for a, b in own for picks in zips] for own in pairs]
    if len(sets) == 1:
        return sets[0]
    halves = [
        [
            other + square + half + lane
            for square in range(0, lanes, side)
            for other in (0, lanes)
            for lane in range(segment)
        ]
        for half in (0, segment)
    ]
    return [a.shuffle(picks, b) for picks in halves for a, b in zip(*sets, strict=True)]
