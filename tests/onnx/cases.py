"""Models of one window node, written out or drawn at random, with inputs and sash's answers."""

from dataclasses import dataclass, field

import numpy as np
from onnx import helper, numpy_helper

from sash import SashError
from sash.onnx.sites import Site
from sash.reference import evaluate


def make_model(nodes, inputs, outputs, initializers=(), opset=17, **fields):
    graph = helper.make_graph(nodes, "test", inputs, outputs, list(initializers))
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, **fields)
    model.ir_version = max(8, helper.find_min_ir_version_for(opsets))
    return model


def value(name, shape, dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def numbers(shape, dtype="float32", seed=0):
    """Small whole numbers, so that sums are exact and maxima tie."""
    low = 0 if np.dtype(dtype).kind == "u" else -20
    return np.random.default_rng(seed).integers(low, low + 30, shape).astype(dtype)


def with_random_weights(model):
    """A light model's weights are all equal, and so are its outputs, however wrong its windows may be."""
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shape = shapes[node.input[0]]
            values = (
                random.normal(0, shape[1:].prod() ** -0.5, shape) if len(shape) > 1 else random.uniform(0.5, 1, shape)
            )
            value = numpy_helper.from_array(values.astype(np.float32))
            node.CopyFrom(helper.make_node("Constant", [], node.output, value=value))
        elif node.op_type == "Softmax":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))
    return model.SerializeToString()


@dataclass
class Case:
    op: str
    shape: tuple
    attributes: dict = field(default_factory=dict)
    opset: int = 22
    dtype: str = "float32"
    indices: bool = False
    weight: tuple | None = None
    bias: bool = False
    unpooled: tuple | None = None  # MaxUnpool's third input
    symbolic: tuple = ()  # the axes whose size the model leaves open

    @property
    def constants(self):
        found = {}
        if self.weight:
            found["w"] = (numbers(self.weight, seed=1) % 5 - 2.5).astype(self.dtype)
        if self.bias:
            filters = self.weight[0] if self.op == "Conv" else self.weight[1] * self.attributes.get("group", 1)
            found["b"] = np.arange(1, filters + 1).astype(self.dtype)
        if self.unpooled:
            found["size"] = np.array(self.unpooled)
        return found

    @property
    def node(self):
        inputs = ["x", *["where"] * (self.op == "MaxUnpool"), *self.constants]
        return helper.make_node(self.op, inputs, ["y", *["i"] * self.indices], "node", **self.attributes)

    @property
    def model(self):
        shape = [f"n{axis}" if axis in self.symbolic else size for axis, size in enumerate(self.shape)]
        inputs = [value("x", shape, self.dtype), *[value("where", shape, "int64")] * (self.op == "MaxUnpool")]
        unknown = [None] * len(shape)
        outputs = [value("y", unknown, self.dtype), *[value("i", unknown, "int64")] * self.indices]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        return make_model([self.node], inputs, outputs, constants, self.opset)

    def sample(self, shape=None, seed=0):
        """A feed, and the right outputs. Windows of padding alone have no right maximum or mean: they are masked."""
        op, feed = Site(self.node, self.opset).operation, {"x": numbers(shape or self.shape, self.dtype, seed)}
        x = feed["x"]
        if self.op == "MaxUnpool":
            cells = np.prod(self.unpooled or op.output_shape(x.shape, x.shape))
            feed["where"] = np.resize(np.random.default_rng(seed).permutation(cells), x.shape)
            feed["x"] = x = (feed["where"] % 19 + 1).astype(self.dtype)  # as after pooling, one index has one value
        results = evaluate(op, *feed.values(), *self.constants.values())
        results = results if self.indices else (results,)
        empty = ~np.isfinite(evaluate(op, x.astype("float32"))) if self.op.endswith("Pool") else False
        empty = empty[0] if self.indices else empty
        return feed, [np.ma.masked_array(result, empty) for result in results]

    def samples(self, rng, count):
        """At the case's own shape first, then at others that its symbolic axes allow."""
        found = [self.sample()]
        for seed in range(1, count if self.symbolic else 2):
            shape = [*self.shape]
            for axis in self.symbolic:
                shape[axis] = int(rng.integers(1, 4 if axis == 0 else 7 + 12 // (len(shape) - 2)))
            try:
                found.append(self.sample(shape, seed))
            except SashError:
                continue
        return found


def agrees(outputs, expected):
    if isinstance(outputs, str) or [a.shape for a in outputs] != [a.shape for a in expected]:
        return False
    return all(
        np.allclose(got[kept], np.asarray(right)[kept], rtol=tolerance, atol=10 * tolerance)
        for got, right in zip(outputs, expected, strict=True)
        for kept in [~np.ma.getmaskarray(right)]
        for tolerance in [{"float16": 3e-3, "float32": 1e-5, "float64": 1e-5}.get(right.dtype.name, 0)]
    )


OPS = ["MaxPool"] * 5 + ["AveragePool"] * 4 + ["LpPool", "Conv"] * 2 + ["ConvTranspose"] * 4 + ["MaxUnpool", "Global"]


def random_case(rng):
    while True:
        case = _draw(rng)
        try:
            if case.sample()[1][0].filled(0).any():
                return case
        except SashError:
            continue


def _draw(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    def each(low, high, chance=1.0):
        return rng.integers(low, np.add(high, 1), rank).tolist() if rng.random() < chance else None

    op, rank, opset = pick(*OPS), pick(1, 1, 2, 2, 2, 3), pick(*range(10, 27), 22, 22, 19)
    op = pick("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool") if op == "Global" else op
    types = ["float32"] * 8 + ["float16", "float64"] + ["int8", "uint8"] * (op == "MaxPool" and opset >= 12)
    case = Case(op, (pick(1, 2), pick(1, 2, 3, 8, 16), *each(1, 4 + 9 // rank)), {}, opset, pick(*types))
    if rng.random() < 0.4:
        case.symbolic = tuple(axis for axis in (0, *range(2, rank + 2)) if rng.random() < 0.75)
    given = {"p": pick(None, 1, 2, 3)} if "Lp" in op else {}
    if not op.startswith("Global"):
        kernel, strides = each(1, pick(3, 5)), each(1, pick(2, 4), 0.8)
        auto_pad = None if op == "MaxUnpool" else pick(*[None] * 4, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        given |= {"kernel_shape": kernel, "strides": strides, "auto_pad": auto_pad}
        if auto_pad in (None, "NOTSET") and rng.random() < 0.75:
            most = pick(np.array(kernel) // 2, np.array(kernel) - 1, np.array(kernel) - 1, np.array(kernel) + 2)
            given["pads"] = (starts := each(0, most)) + pick(starts, each(0, most))
        elif rng.random() < 0.1:
            given["pads"] = [0] * 2 * rank
        if opset >= {"AveragePool": 19, "LpPool": 18, "MaxUnpool": 99}.get(op, 0):
            given["dilations"] = each(1, 3, 0.35)
        if op.endswith("Pool") and opset >= {"LpPool": 18}.get(op, 0):
            given["ceil_mode"] = pick(None, 0, 1, 1)
    if op == "AveragePool":
        given["count_include_pad"] = pick(None, 0, 1, 1)
    if op == "MaxPool":
        case.indices, given["storage_order"] = rng.random() < 0.35, pick(None, None, 0, 1)
    if op.startswith("Conv"):
        group, channels, filters = pick(1, 1, 1, 2, 3, 8), pick(1, 2, 3, 8), pick(1, 2, 3, 8)
        case.shape, case.bias = (case.shape[0], group * channels, *case.shape[2:]), rng.random() < 0.5
        case.weight = (group * filters, channels, *kernel) if op == "Conv" else (group * channels, filters, *kernel)
        given |= {"group": group, "kernel_shape": pick(None, kernel)}
    if op in ("ConvTranspose", "MaxUnpool"):
        steps, gaps = np.array(strides or [1] * rank), np.array(given.get("dilations") or [1] * rank)
        sizes = (np.array(case.shape[2:]) - 1) * steps + (np.array(kernel) - 1) * gaps + 1
        sizes = np.maximum(1, sizes + each(-3, pick(0, 0, 3))).tolist() if rng.random() < 0.35 else None
        if op == "ConvTranspose":
            given |= {"output_padding": each(0, np.maximum(steps, gaps) - 1, 0.5), "output_shape": sizes}
        elif sizes:
            case.unpooled, case.symbolic = (*case.shape[:2], *sizes), tuple(a for a in case.symbolic if a)
    case.attributes = {name: setting for name, setting in given.items() if setting is not None}
    return case
