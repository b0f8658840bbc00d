"""A window node with what is known of its inputs, and its windows along one axis at one size."""

import functools
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx import NodeProto

from sash.dialects import onnx as dialect
from sash.errors import SashError
from sash.geometry.axes import Axis, Shape, ceil_div
from sash.onnx.nodes import attributes_of, has_indices, operation_of, set_attributes
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.runtime.lazy import cached_property

Dims = tuple[int | None, ...]  # None: symbolic or unknown
SLIDING_POOLS = ("MaxPool", "AveragePool", "LpPool")
GLOBAL_POOLS = ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
_LISTS = ("kernel_shape", "strides", "dilations", "output_padding", "output_shape")
MOST_SIZES = 2**16  # tried along one symbolic axis


@dataclass(frozen=True, slots=True)
class NodeAxis:
    """One axis of a node, at one input size."""

    entry: int  # in the node's lists
    declared: Axis  # the input's size, with the attributes as written
    placed: Axis  # the right windows; for a transposed operator they lie over the output
    outputs: int
    static: bool
    extra: int  # output_padding

    @property
    def same_total(self) -> int:
        """The padding that SAME asks for, which is negative where the last window ends before the input does."""
        axis = self.declared
        return (ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span - axis.size

    @property
    def reach(self) -> int:
        """How many cells the taps of a transposed operator cover."""
        return (self.declared.size - 1) * self.declared.stride + self.declared.span

    @property
    def default_size(self) -> int:
        """What unpooling gives with no shape to fill."""
        return self.reach - self.declared.left - self.declared.right

    @property
    def surplus(self) -> int:
        """How many cells a transposed operator must crop; negative if it must add some."""
        return self.reach + self.extra - self.outputs


class Quantisation(NamedTuple):
    """A node's input comes from a `DequantizeLinear`, if either holds."""

    is_fused: bool = False  # Its result is quantised again, so a runtime may compute it in integers.
    is_shifted: bool = False  # The input's zero point may not be 0.


class Unjudged(SashError):
    """The node may well be valid, but sash cannot tell what the runtimes make of it."""


@dataclass(frozen=True)
class Site:
    node: NodeProto
    opset: int
    dtype: str | None = None
    shape: Dims | None = None
    weight: Dims | None = None
    unpooled: Shape | None = None  # the spatial sizes in MaxUnpool's third input, where they are known
    quantisation: Quantisation = Quantisation()  # noqa: RUF009
    has_lost_sizes: bool = False  # Its sizes are fixed, but could not be worked out.

    @property
    def op(self) -> str:
        return str(self.node.op_type)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.node)

    @property
    def auto_pad(self) -> str:
        return self.attributes.get("auto_pad") or "NOTSET"

    @property
    def same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    @property
    def ceil(self) -> bool:
        return bool(self.attributes.get("ceil_mode"))

    @property
    def counts_padding(self) -> bool:
        return bool(self.attributes.get("count_include_pad"))

    @property
    def indices(self) -> bool:
        return has_indices(self.node)

    @property
    def integers(self) -> bool:
        return self.dtype in ("int8", "uint8")

    @property
    def column_major(self) -> bool:
        return bool(self.attributes.get("storage_order"))

    @property
    def requested(self) -> list[int]:
        return self.attributes.get("output_shape") or []

    @property
    def stray_pads(self) -> bool:
        """The specification forbids `pads` beside `auto_pad`, but zeros there leave no doubt of what is meant."""
        return self.auto_pad != "NOTSET" and bool(self.attributes.get("pads"))

    @property
    def dense(self) -> bool:
        return max(self.strides + self.dilations, default=1) == 1

    @property
    def square(self) -> bool:
        """Whether a transposed convolution is known to have as many outputs as inputs."""
        inputs, outputs = self.weight[:2] if self.weight else (None, None)
        return outputs is not None and inputs == outputs * self.group

    @property
    def group(self) -> int:
        return int(self.attributes.get("group", 1))

    @property
    def has_third_input(self) -> bool:
        """A convolution's bias, or the shape that MaxUnpool fills."""
        return len(self.node.input) > 2 and bool(self.node.input[2])

    @cached_property
    def kernel(self) -> Shape:
        """Empty for a global pool, and where neither the attributes nor the weight's shape give it."""
        sizes = self.attributes.get("kernel_shape") or (self.weight or ())[2:]
        return () if None in sizes else tuple(size or 0 for size in sizes)

    @property
    def rank(self) -> int:
        lists = [self.attributes.get(name) for name in _LISTS] + [(self.weight or self.shape or ())[2:]]
        return next((len(entries) for entries in lists if entries), len(self.attributes.get("pads") or ()) // 2)

    @cached_property
    def sizes(self) -> Dims:
        return self.shape[2:] if self.shape else (None,) * self.rank

    @property
    def static(self) -> bool:
        return self.shape is not None and None not in self.shape

    @property
    def strides(self) -> list[int]:
        return self.attributes.get("strides") or [1] * self.rank

    @property
    def dilations(self) -> list[int]:
        return self.attributes.get("dilations") or [1] * self.rank

    @property
    def pads(self) -> list[int]:
        return self.attributes.get("pads") or [0] * 2 * self.rank

    @property
    def extras(self) -> list[int]:
        return self.attributes.get("output_padding") or [0] * self.rank

    @cached_property
    def operation(self) -> Operation:
        node = NodeProto()
        node.CopyFrom(self.node)
        if self.stray_pads and not any(self.pads):
            set_attributes(node, pads=None)
        return operation_of(node)

    def validate(self) -> None:
        """Refuse attributes that contradict each other or the inputs, and a fixed size that no window fits."""
        operation = self.operation
        if len(self.node.input) < (1 if self.op.endswith("Pool") else 2) or not self.node.output:
            raise SashError(f"{operation}: it lacks an input or its output.")
        if isinstance(operation, Convolve) and self.weight and None not in self.weight:
            operation.check_weights(tuple(size or 0 for size in self.weight), None)
        if self.shape is not None and len(self.shape) != self.rank + 2:
            raise SashError(f"{operation}: its input has {len(self.shape)} axes, not {self.rank + 2}.")
        if max(self.strides + self.dilations + self.pads + [*self.kernel], default=0) > 2**40:
            raise SashError(f"{operation}: one of its numbers is past the limit of 2**40.")
        if not all(self._has_a_size(entry) for entry in range(len(self.kernel))):
            raise SashError(f"{operation}: no input size fits it.")

    @cached_property
    def axes(self) -> list[list[NodeAxis]]:
        """Each axis at its one size or, if symbolic, at every size that fits until the pattern has repeated."""
        return [self._at_each_size(entry) for entry in range(len(self.kernel))]

    def settled(self, entry: int) -> int:
        """A size by which every rule has come to depend on the size modulo the stride alone, and has repeated."""
        return self.kernel[entry] * self.dilations[entry] + sum(self.pads[entry :: self.rank]) + 3 * self.strides[entry]

    def _has_a_size(self, entry: int) -> bool:
        """Listing a wide window's sizes is slow, and most nodes need no list."""
        if self.sizes[entry] is None and self.op in (*SLIDING_POOLS, "Conv"):
            return bool(self._spelling(entry).at(self.settled(entry), static=False))
        return bool(self.axes[entry])

    def _spelling(self, entry: int) -> "_OneAxis":
        attributes = {
            name: [setting[entry]] if name in _LISTS else setting
            for name, setting in (self.attributes | {"auto_pad": self.auto_pad}).items()
            if setting != [] and name not in ("pads", "group")
        }
        kernel, (left, right) = self.kernel[entry], self.pads[entry :: self.rank]
        if self.op == "MaxUnpool":  # it has the geometry of a transposed convolution
            attributes |= {"output_shape": self.unpooled and [self.unpooled[entry]]}
        name = "ConvTranspose" if self.op == "MaxUnpool" else self.op
        op = getattr(dialect, name)(**attributes, pads=[left, right] if left or right else None)
        return _OneAxis(
            op, entry, (kernel, self.strides[entry], self.dilations[entry], left, right), self.extras[entry]
        )

    def _at_each_size(self, entry: int) -> list[NodeAxis]:
        if (known := self.sizes[entry]) is not None:
            try:
                return [self._spelling(entry).at(known, static=True)]
            except SashError as error:  # it speaks of the one axis that it was shown
                raise SashError(f"{self.operation}: {error}".replace("axis 2", f"axis {entry + 2}")) from None
        last = self.settled(entry) + 2 * sum((self.requested or self.unpooled or ())[entry : entry + 1])
        if last > MOST_SIZES:
            raise Unjudged(
                f"Its windows on symbolic axis {entry + 2} repeat only after {last} sizes, "
                f"and sash tries {MOST_SIZES}. Give that axis a fixed size."
            )
        return _up_to(self._spelling(entry), last)


class _OneAxis(NamedTuple):
    """One axis of a node, as an operation of its own."""

    op: Any
    entry: int
    window: tuple[int, int, int, int, int]
    extra: int

    def at(self, size: int, *, static: bool) -> NodeAxis:
        op, shape = self.op, (1, 1, size)
        placed = op.place(shape, self.window[:1])[0] if isinstance(op, Convolve) else op.place(shape)[2]
        outputs = placed.size if isinstance(op, Convolve) and op.transposed else placed.outputs
        return NodeAxis(self.entry, Axis(size, *self.window), placed, outputs, static, self.extra)


@functools.lru_cache(maxsize=16)  # A model is surveyed several times, and each form of a node again.
def _up_to(axis: _OneAxis, last: int) -> list[NodeAxis]:
    found = []
    for size in range(1, last + 1):
        with suppress(SashError):  # No window fits.
            found.append(axis.at(size, static=False))
    return found
