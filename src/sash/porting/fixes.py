"""The line that would make the second of two operations agree with the first."""

from collections.abc import Sequence

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.viewed import as_viewed
from sash.porting.targets import NAMES
from sash.porting.translation import one_line


def target_of(op: Operation) -> str | None:
    """The target that writes in the words of this operation's framework. The plain functions have none."""
    dialect = as_viewed(op).core.call.dialect
    return "jax" if dialect == "flax" else dialect if dialect in NAMES else None


def fix_for(
    first: Operation, shapes: Sequence[Shape], target: str | None, *, has_bias: bool, is_last: bool
) -> str | None:
    """`is_last` says whether the second has its channels last. None says that there is no such line."""
    core = as_viewed(first).core
    if isinstance(core, Convolve):
        shapes = [*shapes[:2], *[core.bias_shape(shapes[1])] * has_bias]
    try:
        return one_line(first, shapes, target, is_last=is_last) if target else None
    except SashError:
        return None
