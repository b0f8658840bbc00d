"""Transposing vectors."""

from collections.abc import Sequence

from sash.jit.values import Value

SEGMENT_BITS = 128  # x86 shuffles are cheapest within segments of this width


def transposed(rows: Sequence[Value], side: int) -> list[Value]:
    """The columns of a square of one or two segments a side. Missing rows repeat the last."""
    rows = [*rows, *[rows[-1]] * (side - len(rows))]
    segment = min(side, SEGMENT_BITS // rows[0].type.bits)
    zips = [
        [
            other + start + half + lane
            for start in range(0, side, segment)
            for lane in range(segment // 2)
            for other in (0, side)
        ]
        for half in (0, segment // 2)
    ]
    sets = [rows[start : start + segment] for start in range(0, side, segment)]
    for _ in range(segment.bit_length() - 1):  # zipping row i with row i + n/2, log n times, transposes each segment
        pairs = [zip(own[: segment // 2], own[segment // 2 :], strict=True) for own in sets]
        sets = [[a.shuffle(picks, b) for a, b in own for picks in zips] for own in pairs]
    if len(sets) == 1:
        return sets[0]
    halves = [[other + start + lane for other in (0, side) for lane in range(segment)] for start in (0, segment)]
    return [a.shuffle(picks, b) for picks in halves for a, b in zip(*sets, strict=True)]
