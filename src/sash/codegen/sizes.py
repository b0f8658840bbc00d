"""Arithmetic on the sizes of tiles and blocks."""

from sash.geometry.axes import ceil_div


def power_of_two_below(number: int) -> int:
    return 1 << number.bit_length() - 1


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def balanced(total: int, most: int, multiple: int = 1) -> int:
    """The length of equal tiles that cover `total`, near `most`."""
    return min(total, round_up(ceil_div(total, ceil_div(total, max(most, 1))), multiple))
