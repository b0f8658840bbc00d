"""What gets translated: the recorded cases, and seeded random layers."""

import random
from dataclasses import dataclass, replace

import numpy as np

import sash
from sash.dialects import flax, jax, keras, mxnet, onednn, onnx, paddle, plain, tensorflow, torch
from sash.ops.convolution import Convolve
from sash.ops.viewed import as_viewed
from tests.conformance.cases import read_cases
from tests.conformance.test_recorded import make_operation


@dataclass(frozen=True)
class Layer:
    op: object
    inputs: list
    outputs: list

    @classmethod
    def evaluated(cls, op, inputs):
        result = sash.reference.evaluate(op, *inputs)
        return cls(op, inputs, list(result) if isinstance(result, tuple) else [result])

    def resized(self, shape):
        return self.evaluated(self.op, [values(shape), *self.inputs[1:]])

    def opened(self):
        """The input's shape, with None wherever the windows slide."""
        sliding = [axis.axis for axis in self.op.explain(*(array.shape for array in self.inputs)).axes]
        return [None if axis in sliding else size for axis, size in enumerate(self.inputs[0].shape)]

    @property
    def channel_axis(self):
        """Where the source's core has its channels, by the rule in docs/translating.md."""
        core, problem = as_viewed(self.op).core, self.op.resolve(*self.inputs)
        if isinstance(core, Convolve):
            return -1 if core.channels_last else -1 - len(problem.windows)
        if repr(self.op).startswith("tensorflow"):
            return 1 if "data_format='NC" in repr(self.op) else -1
        ndim = self.inputs[0].ndim
        others = [axis for axis in range(ndim) if axis not in problem.axes]
        if others in ([0], [0, 1]):
            return others[-1]
        return -1 if others in ([ndim - 1], [0, ndim - 1]) else None

    def arranged(self, array, target, *, is_output=False):
        """An input or an output, in the target's layout."""
        whole = as_viewed(self.op)
        if (axis := self.channel_axis) is None or (is_output and whole.drops_pooled_axes):
            return array
        if axes := whole.output_axes if is_output else whole.input_axes:
            array = array.transpose(np.argsort(axes) if is_output else axes)
        batched = array.ndim > len(self.op.resolve(*self.inputs).windows) + 1
        return np.moveaxis(array, axis, -1 if target in ("tensorflow", "keras", "jax") else int(batched))


def values(shape):
    size = int(np.prod(shape))
    return ((np.random.RandomState(size).permutation(size) - size * 0.6) / max(size / 4, 1)).astype("f").reshape(shape)


def recorded():
    """Translations are for finite float32. Other types are cast, and other values replaced and answered anew."""
    for case in read_cases():
        if case.error:
            continue
        op, inputs = make_operation(case), case.make_inputs()
        if "unpool" in case.op.lower():
            yield Layer(op, inputs, [])
        elif all(np.isfinite(array).all() for array in inputs):
            first, *indices = (case.stored(f"out{place}") for place in range(case.outputs))
            layer = Layer(op, [array.astype("f") for array in inputs], [first, *indices])
            # A window with no cell gives the lowest number of the type.
            lowest = float(first.min(initial=0)) < -1e39 or (
                first.dtype.kind != "f" and lowest_integer(first, inputs[0])
            )
            yield Layer.evaluated(op, layer.inputs) if lowest else replace(layer, outputs=[first.astype("f"), *indices])
        else:
            yield Layer.evaluated(op, [np.nan_to_num(a, nan=0.5, posinf=7, neginf=-7).astype("f") for a in inputs])


def lowest_integer(output, x):
    return output.min(initial=x.min()) < x.min()


def _pooling(r):
    rank = r.choice([1, 1, 2, 2, 2, 3])

    def each(*options):
        return [r.choice(options) for _ in range(rank)]

    kernel, stride, dilation = each(1, 2, 2, 3, 3, 4, 5), each(1, 1, 2, 2, 3, 4), r.choice([[1] * rank, each(1, 2, 3)])
    left, right, ceil = each(0, 0, 1, 1, 2, 4), each(0, 0, 1, 1, 2, 4), r.random() < 0.5
    half = [r.randint(0, size // 2) for size in kernel]
    shape = [r.choice([1, 2]), r.choice([1, 2, 3]), *each(*range(1, 14 if rank < 3 else 8))]
    coin, outputs = r.random() < 0.5, each(*range(1, 9))
    sides = [side for pair in zip(left, right, strict=True) for side in pair]
    kind = r.choice(["torch", "onnx", "tensorflow", "paddle", "mxnet", "onednn", "plain", "plain", "plain"])
    if kind == "plain":
        rank = r.choice([1, 2, 2, 3, 4])
        shape = [r.randint(1, 7) for _ in range(rank + r.choice([0, 1, 2, 2]))]
        axes = r.sample(range(len(shape)), rank) if coin else list(range(len(shape) - rank, len(shape)))
        if r.random() < 0.2:
            return r.choice([plain.adaptive_avg_pool, plain.adaptive_max_pool])(each(*range(1, 7)), axes=axes), shape
        window = {
            "window": each(1, 2, 3),
            "stride": each(1, 2, 3),
            "dilation": each(1, 1, 1, 2, 3),
            "padding": r.choice(["same", 0, list(zip(each(0, 1, 3), each(0, 1, 3), strict=True))]),
            "ceil_mode": ceil,
            "axes": axes,
            "skip_nan": r.random() < 0.2,
        }
        more = {"dtype": r.choice([None] * 6 + ["float64"])}
        return r.choice(
            [
                plain.max_pool(**window),
                plain.min_pool(**window),
                plain.sum_pool(**window, **more),
                plain.avg_pool(**window, **more, count_include_pad=r.random() < 0.5),
                plain.lp_pool(**window, **more, p=r.choice([1, 1.5, 2, 3, float("inf")])),
            ]
        ), shape
    if kind == "torch":
        calls = [
            ("max_pool", kernel, stride, half, dilation, ceil),
            ("avg_pool", kernel, stride, half, ceil, coin, *[r.choice([None, 1, -3])] * (rank > 1)),
            ("lp_pool", r.choice([1, 2, 4, -2, float("inf"), float("-inf")]), kernel[0], stride, ceil),
            ("adaptive_avg_pool", outputs),
            ("adaptive_max_pool", r.choice([1, outputs])),
        ]
        name, *arguments = r.choice(calls)
        return getattr(torch, f"{name}{rank}d")(*arguments), shape[r.random() < 0.25 :]
    if kind == "onnx":
        same = {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER"])}
        window = {"strides": stride, "dilations": dilation} | r.choice(
            [same, {"pads": left + right, "ceil_mode": ceil}]
        )
        more = [{}, {"count_include_pad": coin}, {"p": r.choice([1, 2, 3])}]
        function, given = r.choice(list(zip([onnx.MaxPool, onnx.AveragePool, onnx.LpPool], more, strict=True)))
        return r.choice([function(kernel, **window, **given)] * 9 + [onnx.GlobalLpPool(p=2)]), shape
    if kind == "tensorflow":
        if r.random() < 0.1:
            return tensorflow.max_pool2d([1, 1, 1, 2], [1, 1, 1, 2], "VALID"), [2, 3, shape[2], 6]
        function = r.choice([tensorflow.max_pool, tensorflow.avg_pool])
        return function(kernel, stride, r.choice(["SAME", "VALID"])), [shape[0], *shape[2:], shape[1]]
    if kind == "paddle":
        name, more = r.choice([("max", {}), ("avg", {"exclusive": coin})])
        more |= {"divisor_override": r.choice([None, 3])} if name == "avg" and rank > 1 else {}
        padding = r.choice([sides, "SAME", half])
        return getattr(paddle, f"{name}_pool{rank}d")(kernel, stride, padding, ceil_mode=ceil, **more), shape
    if kind == "mxnet":
        more = {"pooling_convention": "full" if ceil else "valid", "p_value": r.choice([1, 2, 3])}
        kinds = ["max", "avg", "sum", "lp"]
        return mxnet.Pooling(kernel, r.choice(kinds), stride=stride, pad=left, count_include_pad=coin, **more), shape
    algorithm = r.choice(["max", "avg_include_padding", "avg_exclude_padding"])
    return onednn.pooling(algorithm, kernel, stride, [d - 1 for d in dilation], left, each(-1, 0, 1, 3)), shape


def _convolution(r):
    rank, groups, taken, given = r.choice([1, 2, 2, 3]), r.choice([1, 1, 2, 3]), r.randint(1, 2), r.randint(1, 2)

    def each(*options):
        return [r.choice(options) for _ in range(rank)]

    kernel, stride, dilation = each(1, 2, 3, 4), each(1, 1, 2, 3), r.choice([[1] * rank, each(1, 2, 3)])
    left, right, transposed = each(0, 0, 1, 2, 4), each(0, 0, 1, 2, 4), r.random() < 0.5
    x = [r.choice([1, 2]), groups * taken, *each(*range(1, 12 if rank < 3 else 7))]
    weight = [groups * taken, given, *kernel] if transposed else [groups * given, taken, *kernel]
    bias = [[groups * given]] * (r.random() < 0.5)
    extra = [r.randrange(max(pair)) for pair in zip(stride, dilation, strict=True)]
    if (kind := r.random()) < 0.25:
        function = onednn.deconvolution if transposed else onednn.convolution
        op = function(stride, [d - 1 for d in dilation], left, each(-3, -2, -1, 0, 0, 1, 3))
        return op, x, [groups, given, taken, *kernel], *bias
    if kind < 0.5:
        placing = r.choice([{"auto_pad": "SAME_LOWER"}, {"auto_pad": "SAME_UPPER"}, {"pads": left + right}])
        placing |= r.choice([{"output_padding": extra}, {"output_shape": each(*range(3, 16))}]) if transposed else {}
        function = onnx.ConvTranspose if transposed else onnx.Conv
        return function(strides=stride, dilations=dilation, group=groups, **placing), x, weight, *bias
    window = {"stride": stride, "dilation": dilation, "groups": groups}
    window["padding"] = r.choice([left, list(zip(left, right, strict=True))] + ["same"] * (not transposed))
    op = plain.conv_transpose(**window, output_padding=extra) if transposed else plain.conv(**window)
    return op, x[r.random() < 0.2 :], weight, *bias


def _of_layers(r):
    """Keras, JAX and Flax."""
    rank, groups, taken = r.choice([1, 2, 2, 3]), r.choice([1, 1, 2]), r.randint(1, 2)

    def each(*options):
        return [r.choice(options) for _ in range(rank)]

    kernel, stride, dilation = each(1, 2, 3, 4), each(1, 2, 3), r.choice([[1] * rank, each(1, 2)])
    sides, outputs = list(zip(each(-1, 0, 1, 4), each(-2, 0, 1, 4), strict=True)), groups * r.randint(1, 2)
    x, same = [r.choice([1, 2]), *each(*range(1, 10 if rank < 3 else 6)), groups * taken], r.choice(["same", "valid"])
    letters = "DHW"[-rank:]
    numbers = f"N{letters}C", f"{letters}IO", "".join(r.sample(f"N{letters}C", rank + 2))
    makers = [
        lambda: getattr(keras, f"Conv{rank}D")(outputs, kernel, stride, same, groups=groups),
        lambda: getattr(keras, f"Conv{rank}DTranspose")(outputs, kernel, stride, same, r.choice([None, 0, 1])),
        lambda: keras.DepthwiseConv2D(kernel[0], stride[0], same, taken, dilation_rate=dilation[0]),
        lambda: getattr(keras, f"{r.choice(['Max', 'Average'])}Pooling{rank}D")(kernel, stride, same),
        lambda: getattr(keras, f"GlobalAveragePooling{rank}D")(),
        lambda: flax.avg_pool(kernel, stride, r.choice(["SAME", "SAME_LOWER"]), r.random() < 0.5),
        lambda: flax.Conv(outputs, kernel, stride, r.choice(["CIRCULAR", "REFLECT", sides]), 1, dilation, groups),
        lambda: flax.ConvTranspose(outputs, kernel, stride, r.choice(["CIRCULAR", "SAME", sides]), dilation),
    ]
    if r.random() < 0.25:
        op = jax.conv_general_dilated(stride, sides, each(1, 1, 2, 3), dilation, numbers, groups)
        return op, x, [*kernel, taken, outputs]
    op = r.choice(makers)()
    return op, *op.checked_shapes([x[str(op).startswith("flax") and r.random() < 0.2 :]])


def drawn(count, seed):
    r = random.Random(seed)
    while count:
        try:
            op, *shapes = (_convolution, _pooling, _of_layers, _pooling)[count % 4](r)
            layer = Layer.evaluated(op, [values(shape) for shape in shapes])
        except sash.SashError:
            continue
        count -= 1
        yield layer
