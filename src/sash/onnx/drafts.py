"""Writing the nodes that replace one, in the spelling of the model's opset."""

import operator
from collections.abc import Callable, Sequence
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


class NodeDraft:
    def __init__(self, site: Site, fresh: Callable[[str], str]) -> None:
        self.site, self._fresh = site, fresh
        self.splits_groups = False  # Only onnx.reference needs that, and it slows the other runtimes.
        self.nodes: list[NodeProto] = []
        self.dtype = site.dtype  # in which the nodes compute
        self._made: dict[object, str] = {}

    def _name(self, suffix: str) -> str:
        return self._fresh(f"{self.site.node.name or self.site.node.output[0]}/{suffix}")

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        if (key := (op, inputs, repr(attributes))) not in self._made:
            self._require_room()
            self._made[key] = name = self._name(op)
            self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return self._made[key]

    def _require_room(self) -> None:
        if len(self.nodes) >= MOST_NODES:
            raise Inapplicable

    def window(self, *inputs: str, **settings: Any) -> list[str]:
        """A copy of the node, with its name and metadata, that pads and rounds only as `settings` say."""
        node = NodeProto()
        node.CopyFrom(self.site.node)
        if any(earlier.op_type == node.op_type for earlier in self.nodes):
            node.name = self._name(node.op_type)
        node.input[:] = inputs
        node.output[:] = [self._name(suffix) for suffix in ("values", "indices")[: 1 + self.site.indices]]
        dropped = dict.fromkeys(("auto_pad", "ceil_mode", "pads", "output_shape", "output_padding"))
        if self.site.quantisation.is_fused and self.site.op == "AveragePool" and max(self.site.dilations) == 1:
            dropped["dilations"] = None
        set_attributes(node, **dropped | settings)
        self.nodes.append(node)
        return list(node.output)

    def finish(self, results: Sequence[str]) -> list[NodeProto]:
        """Give the results the names of the node's outputs."""
        renamed = dict(zip(results, self.site.node.output, strict=False))
        for node in self.nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        return self.nodes

    def constant(self, value: Any, dtype: str | None = "int64") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, _known(dtype))))

    def vector(self, entries: Sequence[Int]) -> str:
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(entries)
        parts = [self.constant([entry]) if isinstance(entry, int) else entry for entry in entries]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def measure(self, x: str, axis: int) -> str:
        return self.add("Gather", self.add("Shape", x), self.vector([axis]))

    def size(self, entry: int) -> Int:
        """Of a spatial axis of the node's input."""
        known = self.site.sizes[entry]
        return self.measure(self.site.node.input[0], entry + 2) if known is None else known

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
        return self.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(_known(dtype))))

    def widened(self, names: Sequence[str], *narrow: str) -> list[str]:
        """As float32, if the node's type is one of `narrow`. That holds every value of them."""
        if self.site.dtype not in narrow:
            return list(names)
        self.dtype = "float32"
        return [self.cast(name, self.dtype) for name in names]

    def narrowed(self, x: str) -> str:
        return x if self.dtype == self.site.dtype else self.cast(x, self.site.dtype)

    def filled(self, shape: str, value: float) -> str:
        cell = numpy_helper.from_array(np.array([value], _known(self.dtype)))
        return self.add("ConstantOfShape", shape, value=cell)

    def pad(self, x: str, lefts: Sequence[int], rights: Sequence[int], value: float = -0.0) -> str:
        """The axes after the second. ONNX Runtime would fold +0 back into a pool's pads, and then refuse them."""
        if not any((*lefts, *rights)):
            return x
        pads = [0, 0, *lefts, 0, 0, *rights]
        if self.site.opset < 11:
            return self.add("Pad", x, pads=pads, value=value)
        return self.add("Pad", x, self.constant(pads), self.constant(value, self.dtype))

    def slice(self, x: str, cuts: dict[int, tuple[Int, Int]], step: int = 1) -> str:
        """`cuts` gives the start and the end on each axis."""
        if not (cuts := {axis: cut for axis, cut in cuts.items() if (*cut, step) != (0, END, 1)}):
            return x
        starts, ends = (self.vector(side) for side in zip(*cuts.values(), strict=True))
        return self.add("Slice", x, starts, ends, self.vector(list(cuts)), self.vector([step] * len(cuts)))

    def reshape(self, x: str, shape: Sequence[Int]) -> str:
        return self.add("Reshape", x, self.vector(shape))

    def along(self, op: str, x: str, axes: Sequence[int]) -> str:
        """An operator whose axes were an attribute at first, and later an input."""
        if self.site.opset < (13 if op in ("Unsqueeze", "ReduceSum") else 18):
            return self.add(op, x, axes=list(axes))
        return self.add(op, x, self.vector(axes))


def _known(dtype: str | None) -> str:
    if dtype is None:
        raise Inapplicable
    return dtype
