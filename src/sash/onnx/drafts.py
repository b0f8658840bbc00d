"""Writing nodes in the spelling of an opset. `fix`, `translate` and `export_onnx` all write with this."""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from sash.onnx.nodes import set_attributes
from sash.onnx.sites import Site

Int = int | str  # known now, or the name of an int64 tensor of one element
END = 2**31 - 1  # of a slice; OpenVINO keeps sizes in 32 bits
MOST_NODES = 2**13  # One node becomes at most so many.


class Inapplicable(Exception):
    """This form cannot express the node."""


class Draft:
    """Nodes in the making. A node that is asked for twice is written once."""

    def __init__(self, opset: int, dtype: str | None) -> None:
        self.opset, self.dtype = opset, dtype  # The nodes compute in that type.
        self.nodes: list[NodeProto] = []
        self._made: dict[object, str] = {}
        self._numbers = count()

    def fresh(self, suffix: str) -> str:
        return f"{suffix.rpartition('/')[2].lower()}{next(self._numbers)}"

    def add(self, op: str, *inputs: str | int, **attributes: Any) -> str:
        """A number among the inputs becomes an int64 constant with no axes."""
        names = [own if isinstance(own, str) else self.constant(own) for own in inputs]
        if (key := (op, *names, repr(attributes))) not in self._made:
            self._require_room()
            self._made[key] = name = self.fresh(op)
            self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return self._made[key]

    def renamed(self, names: Mapping[str, str]) -> list[NodeProto]:
        for node in self.nodes:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        return self.nodes

    def _require_room(self) -> None:
        if len(self.nodes) >= MOST_NODES:
            raise Inapplicable

    def constant(self, value: Any, dtype: str | None = "int64") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, _known(dtype))))

    def vector(self, entries: Sequence[Int]) -> str:
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(entries)
        parts = [self.constant([entry]) if isinstance(entry, int) else entry for entry in entries]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def measure(self, x: str, axis: int) -> str:
        return self.add("Gather", self.add("Shape", x), self.vector([axis]))

    def _integer(self, op: str, fold: Callable[[int, int], int], neutral: int | None, a: Int, b: Int) -> Int:
        if isinstance(a, int) and isinstance(b, int):
            return fold(a, b)
        return a if b == neutral else self.add(op, self.vector([a]), self.vector([b]))

    def plus(self, a: Int, b: Int) -> Int:
        return self._integer("Add", operator.add, 0, a, b)

    def minus(self, a: Int, b: Int) -> Int:
        return self._integer("Sub", operator.sub, 0, a, b)

    def times(self, a: Int, b: Int) -> Int:
        return self._integer("Mul", operator.mul, 1, a, b)

    def over(self, a: Int, b: Int) -> Int:
        """Of numbers that are not negative, since runtimes round others differently."""
        return self._integer("Div", operator.floordiv, 1, a, b)

    def lookup(self, table: Sequence[int], position: Int) -> Int:
        if isinstance(position, int):
            return table[position]
        return self.add("Gather", self.constant(table), position)

    def remainder(self, a: Int, b: Int) -> Int:
        return self.minus(a, self.times(self.over(a, b), b))

    def cast(self, x: str, dtype: str | None) -> str:
        return self.add("Cast", x, to=element_type(dtype))

    def filled(self, shape: str, value: float) -> str:
        cell = numpy_helper.from_array(np.array([value], _known(self.dtype)))
        return self.add("ConstantOfShape", shape, value=cell)

    def pad(self, x: str, lefts: Sequence[int], rights: Sequence[int], value: float = -0.0) -> str:
        """The axes after the second. ONNX Runtime would fold +0 back into a pool's pads, and then refuse them."""
        if not any((*lefts, *rights)):
            return x
        pads = [0, 0, *lefts, 0, 0, *rights]
        if self.opset < 11:
            return self.add("Pad", x, pads=pads, value=value)
        return self.add("Pad", x, self.constant(pads), self.constant(value, self.dtype))

    def wrap(self, x: str, lefts: Sequence[int], rights: Sequence[int]) -> str:
        """The axes after the second, each at most once. OpenVINO's Pad lacks this mode."""
        for axis, (left, right) in enumerate(zip(lefts, rights, strict=True), 2):
            before = [self.slice(x, {axis: (-left, END)})] if left else []
            after = [self.slice(x, {axis: (0, right)})] if right else []
            x = self.add("Concat", *before, x, *after, axis=axis) if left or right else x
        return x

    def slice(self, x: str, cuts: dict[int, tuple[Int, Int]], step: int = 1) -> str:
        """`cuts` gives the start and the end on each axis."""
        if not (cuts := {axis: cut for axis, cut in cuts.items() if (*cut, step) != (0, END, 1)}):
            return x
        starts, ends = (self.vector(side) for side in zip(*cuts.values(), strict=True))
        return self.add("Slice", x, starts, ends, self.vector(list(cuts)), self.vector([step] * len(cuts)))

    def reshape(self, x: str, shape: Sequence[Int]) -> str:
        return self.add("Reshape", x, self.vector(shape))

    def along(self, op: str, x: str, axes: Sequence[int], **attributes: Any) -> str:
        """An operator whose axes were an attribute at first, and later an input."""
        if self.opset < (13 if op in ("Squeeze", "Unsqueeze", "ReduceSum") else 18):
            return self.add(op, x, axes=list(axes), **attributes)
        return self.add(op, x, self.vector(axes), **attributes)


class NodeDraft(Draft):
    """The nodes that replace one."""

    def __init__(self, site: Site, fresh: Callable[[str], str]) -> None:
        super().__init__(site.opset, site.dtype)
        self.site, self._fresh = site, fresh
        self.splits_groups = False  # Only onnx.reference needs that, and it slows the other runtimes.

    def fresh(self, suffix: str) -> str:
        return self._fresh(f"{self.site.node.name or self.site.node.output[0]}/{suffix}")

    def window(self, *inputs: str, **settings: Any) -> list[str]:
        """A copy of the node, with its name and metadata, that pads and rounds only as `settings` say."""
        node = NodeProto()
        node.CopyFrom(self.site.node)
        if any(earlier.op_type == node.op_type for earlier in self.nodes):
            node.name = self.fresh(node.op_type)
        node.input[:] = inputs
        node.output[:] = [self.fresh(suffix) for suffix in ("values", "indices")[: 1 + self.site.indices]]
        dropped = dict.fromkeys(("auto_pad", "ceil_mode", "pads", "output_shape", "output_padding"))
        if self.site.quantisation.is_fused and self.site.op == "AveragePool" and max(self.site.dilations) == 1:
            dropped["dilations"] = None
        set_attributes(node, **dropped | settings)
        self.nodes.append(node)
        return list(node.output)

    def finish(self, results: Sequence[str]) -> list[NodeProto]:
        """Give the results the names of the node's outputs."""
        return self.renamed(dict(zip(results, self.site.node.output, strict=False)))

    def size(self, entry: int) -> Int:
        """Of a spatial axis of the node's input."""
        known = self.site.sizes[entry]
        return self.measure(self.site.node.input[0], entry + 2) if known is None else known

    def widened(self, names: Sequence[str], *narrow: str) -> list[str]:
        """As float32, if the node's type is one of `narrow`. That holds every value of them."""
        if self.site.dtype not in narrow:
            return list(names)
        self.dtype = "float32"
        return [self.cast(name, self.dtype) for name in names]

    def narrowed(self, x: str) -> str:
        return x if self.dtype == self.site.dtype else self.cast(x, self.site.dtype)


def element_type(dtype: str | None) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(_known(dtype)))


def _known(dtype: str | None) -> str:
    if dtype is None:
        raise Inapplicable
    return dtype
