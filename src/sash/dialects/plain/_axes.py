"""Which axes of a plain array are pooled, and with what window."""

import inspect
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from sash.dialects._arguments import (
    LARGEST,
    Pairs,
    choice,
    counted,
    entries,
    flag,
    pairs,
    per_axis,
    refusal,
    spread,
    wholes,
)
from sash.dialects._convolving import open_window
from sash.dialects._placing import Rule, Window, floor
from sash.dialects.plain._borders import bordered_rule
from sash.errors import SashError
from sash.geometry import rules
from sash.geometry.axes import Shape
from sash.geometry.borders import Border

_SAME: dict[str, Rule] = {"same": rules.same, "same_lower": partial(rules.same, odd_cell_left=True)}


def count_of(name: str, value: object, axes: object) -> int | None:
    """How many axes are pooled, if the arguments say. `value` is the window or the size."""
    for word, given in (("axes", axes), (name, value)):
        if given == ():
            raise refusal(word, given, "is empty. Pass an entry for at least one axis.")
    if axes is not None:
        return len(wholes("axes", axes, least=-LARGEST))
    return len(value) if isinstance(value, tuple) else None


def pooled_axes(shape: Shape, axes: object, count: int | None) -> tuple[int, ...]:
    """The axes, counted from 0, in the caller's order."""
    rank = len(shape)
    if rank == 0:
        raise SashError("the input is a single number, with no axis to pool. Pass an array.")
    if axes is None:
        return _last_axes(shape, count or min(rank, 2))
    if not all(-rank <= axis < rank for axis in entries(axes)):
        raise refusal("axes", axes, f"is outside an input of shape {shape}. Pass axes from {-rank} to {rank - 1}.")
    numbers = tuple(axis % rank for axis in entries(axes))
    if len(set(numbers)) < len(numbers):
        raise refusal("axes", axes, f"names an axis of the {rank}-D input twice. Name each once.")
    return numbers


def _last_axes(shape: Shape, count: int) -> tuple[int, ...]:
    rank = len(shape)
    if count > rank:
        raise SashError(
            f"the window or size has {count} entries, but the input of shape {shape} has only "
            f"{counted(rank, 'axis', 'axes')}. Pass at most {rank}."
        )
    last = tuple(range(rank - count, rank))
    if rank == 3 and count < 3 and shape[-1] in (3, 4):
        raise SashError(
            f"an input of shape {shape} may be a colour image. Pass axes={tuple(axis - 1 for axis in last)} "
            f"to keep its {shape[-1]} colours apart, or axes={last} to mix them."
        )
    if rank == 4 and count < 3 and shape[-1] in (3, 4) and min(shape[1:3]) > 4:
        warnings.warn(
            "the input may be a batch of colour images, whose colours would be mixed. "
            "Pass axes=(1, 2) to keep them apart, or name the last axes to mix them.",
            stacklevel=_frames_inside_sash() + 1,
        )
    return last


def _frames_inside_sash() -> int:
    """A warning should point at the caller's own line."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return sum(1 for _ in takewhile(lambda frame: frame.f_globals["__name__"].startswith("sash."), frames)) - 1


def sides_for(padding: object) -> Callable[[int], Pairs]:
    """Check explicit padding now. The result gives its pairs, given the number of axes."""
    for entry in entries(padding):
        if not isinstance(entry, tuple):
            wholes("padding", entry, least=0)
    sides = pairs("padding", tuple(entry if isinstance(entry, tuple) else (entry, entry) for entry in entries(padding)))

    def make(count: int) -> Pairs:
        if count == 1 and len(sides) == 2 and all(type(side) is int for side in entries(padding)):
            raise refusal("padding", padding, f"has 2 entries for 1 axis. For left and right, pass {(padding,)}.")
        return spread("padding", padding, sides, count)

    return make


def _read_padding(padding: object, rounding: Rule, border: Border | None) -> tuple[Callable[[int], Pairs], Rule]:
    name = choice("padding", padding, (*_SAME, "valid")) if isinstance(padding, str) else None
    rule = bordered_rule(_SAME.get(name or "", rounding), border, chooses_padding=name in _SAME)
    return sides_for(0 if name else padding), rule


def window_for(
    count: int | None,
    window: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: object,
    border: Border | None = None,
) -> Callable[[int], Window]:
    """Check the arguments now. The result makes the window, given the number of axes, which the input may decide."""
    stride = window if stride is None else stride
    for name, value in (("window", window), ("stride", stride), ("dilation", dilation)):
        wholes(name, value)
    sides, rule = _read_padding(padding, rules.ceil if flag("ceil_mode", ceil_mode) else floor, border)

    has_default_axes = count is None

    def make(count: int) -> Window:
        if has_default_axes and isinstance(padding, tuple) and len(padding) == 1 < count:
            advice = "Pass an entry for each, or choose one axis, as in axes=-1."
            raise refusal("padding", padding, f"has 1 entry, but the last {count} axes are pooled. {advice}")
        kernel, steps = per_axis("window", window, count), per_axis("stride", stride, count)
        return Window("window", kernel, steps, sides(count), per_axis("dilation", dilation, count), rule)

    if count is not None:
        make(count)
    return make


def open_window_for(
    stride: object, padding: object, dilation: object, border: Border | None
) -> Callable[[int], Window]:
    """The same for a window whose kernel the weights will give. There a border of zeros is no other than none."""
    wholes("stride", stride)
    wholes("dilation", dilation)
    sides, rule = _read_padding(padding, floor, None if border == Border("constant") else border)
    return lambda rank: open_window(
        per_axis("stride", stride, rank), sides(rank), per_axis("dilation", dilation, rank), rule
    )
