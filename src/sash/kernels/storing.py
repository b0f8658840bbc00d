"""Adding results into an array that the caller owns."""

from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.types import BF16, F16, F32
from sash.jit.values import Index, Value


def add_into(code: Builder, pointer: Pointer, value: Value, repeated: Index, stop: Index | None = None) -> None:
    """Add, except in the first `repeated` lanes: an overlapping vector, perhaps another thread's, adds those.

    Lanes from `stop` on lie outside the array.
    """
    element, lanes = F32 if pointer.element in (F16, BF16) else pointer.element, code.iota(value.lanes)
    old = pointer.load(value.lanes, None if stop is None else code.between(lanes, 0, stop))
    total = convert(convert(old, element) + convert(value, element), pointer.element)
    for whole in code.cases(repeated <= 0 if stop is None else False):
        pointer.store(total, None if whole else code.between(lanes, repeated, value.lanes if stop is None else stop))
