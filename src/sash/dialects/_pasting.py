"""How people write a framework's calls. Each dialect lists its own ways as `SPELLINGS`, in its module `_pasted`."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from math import isnan
from typing import Any, Literal, NamedTuple

from sash.dialects import NAMES
from sash.dialects._arguments import choice, entries, pairs, refusal
from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.geometry.borders import MODES, Border, Mode
from sash.geometry.pads import MOST_COPIES, InputPad
from sash.ops.operation import Operation


class Made(NamedTuple):
    """What a layer class makes."""

    op: Operation
    parameters: tuple[Shape, ...] = ()  # These are the shapes of its weight and bias, where the operation lacks them.
    note: str | None = None  # This says what the text leaves unsaid, if that may matter.


class PadSpelling(NamedTuple):
    arguments: tuple[str, ...]  # A function's begin with its array.
    make: Callable[[Mapping[str, Any]], InputPad]
    is_class: bool = False


@dataclass(frozen=True)
class Spelling:
    """The names that may follow one kind of prefix, such as `tf.nn`."""

    prefix: str  # It is a pattern, as `unread` and `effects` are.
    functions: Mapping[str, Callable[..., Operation]] = field(default_factory=dict)
    classes: Mapping[str, Callable[..., Made]] = field(default_factory=dict)
    pads: Mapping[str, PadSpelling] = field(default_factory=dict)
    # These are the keywords for the arrays that a function takes first.
    input: Collection[str] = ("x", "input")
    weight: Collection[str] = ("weight",)
    bias: Collection[str] = ("bias",)  # It is empty where a convolution takes none.
    indices: Collection[str] = ("indices",)
    words: Collection[str] = ()  # A printed model has these without their quotes.
    unread: str = ""  # The values of these keywords change nothing, so they may be any expression.
    effects: str = ""  # These change values and not windows, so only a run must read them.

    def arrays(self, name: str) -> dict[str, Collection[str]]:
        """The role of each array that a function takes, in order, with its keywords."""
        arrays: dict[str, Collection[str]] = {"input": ("x", *self.input)}
        if name == "correlate":
            return arrays | {"kernel": ("kernel",)}
        if "conv" in name.lower():
            return arrays | {"weight": self.weight} | ({"bias": self.bias} if self.bias else {})
        return arrays | {"indices": self.indices} if "unpool" in name.lower() else arrays


@functools.cache
def spellings() -> list[tuple[str, Spelling]]:
    """Each comes with its dialect's name."""
    return [(name, own) for name in NAMES for own in import_module(f"sash.dialects.{name}._pasted").SPELLINGS]


def after(prefix: str) -> list[tuple[str, Spelling]]:
    return [(name, own) for name, own in spellings() if re.fullmatch(own.prefix, prefix)]


def own_prefix(dialect: str) -> str:
    """The pattern for how sash itself writes the dialect's functions."""
    return rf"(sash\.)?(dialects\.)?{dialect}"


def functions_of(dialect: str) -> dict[str, Any]:
    module = import_module(f"sash.dialects.{dialect}")
    return {name: getattr(module, name) for name in module.__all__}


def as_class(function: Callable[..., Operation]) -> Callable[..., Made]:
    return lambda *args, **keywords: Made(function(*args, **keywords))


def bound(order: Sequence[str], args: Sequence[Any], keywords: Mapping[str, Any], required: int = 0) -> dict[str, Any]:
    """The arguments by name. So many of the first are required."""
    kind, defaults = inspect.Parameter.POSITIONAL_OR_KEYWORD, [inspect.Parameter.empty] * required + [None] * len(order)
    parameters = [inspect.Parameter(key, kind, default=own) for key, own in zip(order, defaults, strict=False)]
    try:
        return dict(inspect.Signature(parameters).bind(*args, **keywords).arguments)
    except TypeError as error:
        raise SashError(f"{error}. Its arguments are {', '.join(order)}.") from None


def read_pad(sides: Any, mode: Mode, value: Any, axes: Literal["last", "all", "each"]) -> InputPad:
    if any(isinstance(side, int) and side < 0 for pair in entries(sides) for side in entries(pair)):
        raise SashError("a negative pad crops, which sash would not see. Give the shape that the array has afterwards.")
    sides = pairs("pad", sides)
    if not isinstance(value, int | float | None) or (value and isnan(value)):
        raise SashError(f"the pad's value, {value!r:.80}, is not one number. Pass a number, or inf.")
    if mode != "constant" and max(map(max, sides), default=0) > MOST_COPIES:
        raise refusal("pad", sides, f"repeats more than {MOST_COPIES} cells. Pad less.")
    return InputPad(sides, Border(mode, float(value or 0) if mode == "constant" else 0.0), axes)


def read_mode(given: Mapping[str, Any], modes: Mapping[str, Mode]) -> Mode:
    return modes[choice("mode", str(given.get("mode", "constant")).lower(), modes)]


def _as_numpy_pads(given: Mapping[str, Any]) -> InputPad:
    widths = entries(given["pad_width"])
    sides = widths if widths and isinstance(widths[0], tuple) else (widths * 2 if len(widths) == 1 else widths,)
    axes: Literal["all", "each"] = "each" if len(sides) == 1 else "all"
    return read_pad(sides, read_mode(given, MODES), given.get("constant_values"), axes)


NUMPY_PAD = PadSpelling(("array", "pad_width", "mode", "constant_values"), _as_numpy_pads)
