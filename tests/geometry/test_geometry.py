from itertools import product

import pytest

from sash.geometry import rules
from sash.geometry.axes import AdaptiveAxis, Axis, adaptive, inside
from sash.geometry.policies import Total


def real_cells(axis):
    return [inside(axis.window(output), 0, axis.size) for output in range(axis.outputs)]


def some_fixed_window_fits(size, outputs):
    wanted = real_cells(AdaptiveAxis(size, outputs))
    return any(
        all(range(max(0, o * stride - left), min(size, o * stride - left + kernel)) == w for o, w in enumerate(wanted))
        for stride, left in product(range(1, size + 2), range(max(size, outputs) + 1))
        for kernel in range(left + 1, left + size + 3)
    )


def test_adaptive_is_fixed_exactly_when_some_fixed_window_fits():
    for size, outputs in product(range(1, 17), range(1, 21)):
        assert isinstance(adaptive(size, outputs), Axis) == some_fixed_window_fits(size, outputs), (size, outputs)


def test_adaptive_windows_are_the_same_cells_on_either_path():
    fixed = 0
    for size, outputs in product(range(1, 129), range(1, 150)):
        axis, irregular = adaptive(size, outputs), AdaptiveAxis(size, outputs)
        if isinstance(axis, Axis):
            assert real_cells(axis) == real_cells(irregular), (size, outputs)
            fixed += outputs <= size
        else:
            assert axis.kernel == max(map(len, real_cells(axis))), (size, outputs)
    assert fixed == 1484


@pytest.mark.parametrize(
    ("axis", "floor", "full", "ceil"),
    [
        (Axis(5, 2, 2), 2, 3, 3),
        (Axis(5, 2, 2, left=1, right=1), 3, 4, 3),
        (Axis(4, 1, 2), 2, 3, 2),
        (Axis(3, 4, 3), 0, 1, 1),
        (Axis(4, 2, 2, right=2), 3, 3, 2),
    ],
)
def test_rounding(axis, floor, full, ceil):
    assert (axis.outputs, rules.full(axis).outputs, rules.ceil(axis).outputs) == (floor, full, ceil)


def test_same_puts_the_odd_cell_on_the_chosen_side():
    assert rules.same(Axis(6, 3, 2)) == Axis(6, 3, 2, left=0, right=1)
    assert rules.same(Axis(6, 3, 2), odd_cell_left=True) == Axis(6, 3, 2, left=1, right=0)
    assert rules.same(Axis(6, 1, 3)) == Axis(6, 1, 3)


@pytest.mark.parametrize("counted", ["real", "padded", "mirrored", "all"])
def test_an_average_counts_every_real_cell_of_its_windows(counted):
    for left, right in product(range(-2, 3), repeat=2):
        axis = Axis(8, 3, 2, left=left, right=right)
        for cells in real_cells(axis):
            assert inside(cells, *Total(counted).counted_range(axis)) == cells
