"""PyTorch's pools in ONNX. `sash.onnx` writes the nodes, in forms on which the runtimes agree."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from onnx import TensorProto
from onnxscript import ir, opset18

from sash.geometry.rules import ceil_overhang
from sash.onnx import gathering
from sash.onnx.drafts import Draft
from sash.onnx.nodes import attributes_of
from sash.onnx.rewriting import add_window, is_agreed_as_it_is, site_of
from sash.onnx.sites import Dims
from sash.torch.calls import per_axis, stride_or_kernel

Value = Any  # This is a tensor of the exporter's graph.

_OPSET = 18  # The exporter converts from it.
_POOLED_INTEGERS = ("int8", "uint8")  # ONNX's MaxPool takes no others.


class _Pool:
    """The nodes of one pool. Its input is given a batch axis if it has none, as ONNX's pools need one."""

    def __init__(self, rank: int, x: Value) -> None:
        self.draft, self.rank, self._given = Draft(_OPSET, x.dtype.numpy().name), rank, {"x": x}
        self._is_batched = len(x.shape) == rank + 2
        self.x = "x" if self._is_batched else self.draft.along("Unsqueeze", "x", [0])
        self.shape: Dims = (1, *(size if isinstance(size, int) else None for size in x.shape))[-rank - 2 :]
        self.axes = range(-rank, 0)

    def size(self, axis: int) -> gathering.Scalar:
        size = self.shape[axis]
        return gathering.size_of(self.draft, self.x, self.rank + 2 + axis) if size is None else size

    def scalar(self, value: Any) -> gathering.Scalar:
        if isinstance(value, int):
            return value
        self._given[name := f"size{len(self._given)}"] = value
        return name

    def window(self, kernel: Any, stride: Any, padding: Any) -> dict[str, Any]:
        kernel, stride, left = (per_axis(own, self.rank) for own in (kernel, stride_or_kernel(stride, kernel), padding))
        return {"kernel_shape": kernel, "strides": stride, "pads": left * 2}

    def results(self, *names: str) -> Any:
        """Replay the nodes in the exporter's graph."""
        names = names if self._is_batched else tuple(self.draft.along("Squeeze", name, [0]) for name in names)
        values = dict(self._given)
        for node in self.draft.nodes:
            attributes = attributes_of(node).items()
            plain = {key: ir.from_proto(own) if isinstance(own, TensorProto) else own for key, own in attributes}
            made = getattr(opset18, node.op_type)(*(values[name] for name in node.input), **plain)
            values.update(zip(node.output, made if isinstance(made, tuple | list) else [made], strict=False))
        return values[names[0]] if len(names) == 1 else tuple(values[name] for name in names)


def _rounded_down(window: dict[str, Any], ceil_mode: bool) -> dict[str, Any]:
    """With ceil mode's overhang among the pads."""
    kernel, lefts = window["kernel_shape"], window["pads"][: len(window["strides"])]
    axes = zip(kernel, window["strides"], window.get("dilations", [1] * len(kernel)), lefts, strict=True)
    return window | {"pads": lefts + [axis[-1] + ceil_mode * ceil_overhang(*axis) for axis in axes]}


def avg_pool(
    rank: int,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    pool = _Pool(rank, x)
    draft, window = pool.draft, pool.window(kernel_size, stride, padding)
    if divisor_override is None:
        window |= {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
    else:
        window = _rounded_down(window, ceil_mode) | {"count_include_pad": 1}
    (y,) = add_window(draft, site_of(draft, "AveragePool", pool.x, pool.shape, window))
    if divisor_override is not None:
        y = draft.add("Mul", y, draft.constant(prod(window["kernel_shape"]) / divisor_override, draft.dtype))
    return pool.results(y)


def _max_pool(
    rank: int,
    with_indices: bool,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    pool = _Pool(rank, x)
    draft, window = pool.draft, pool.window(kernel_size, stride, padding) | {"dilations": per_axis(dilation, rank)}
    has_kernel = x.dtype.is_floating_point() or draft.dtype in _POOLED_INTEGERS
    if has_kernel and not with_indices:
        site = site_of(draft, "MaxPool", pool.x, pool.shape, window | {"ceil_mode": int(ceil_mode)})
        return pool.results(*add_window(draft, site))
    window, sizes = _rounded_down(window, ceil_mode), [*map(pool.size, pool.axes)]
    site = site_of(draft, "MaxPool", pool.x, pool.shape, window, outputs=2)
    # The other forms of a node with indices divide them, which OpenVINO does in float32.
    if has_kernel and is_agreed_as_it_is(site):
        values, indices = add_window(draft, site)
        return pool.results(values, _within_planes(pool, indices, sizes))
    lists = (window[name] for name in ("kernel_shape", "strides", "dilations"))
    axes = zip(pool.axes, sizes, *lists, window["pads"][:rank], window["pads"][rank:], strict=True)
    results = gathering.maximum(pool.x, [gathering.sliding(draft, *axis) for axis in axes], sizes)
    return pool.results(*results[: 1 + with_indices])


def _within_planes(pool: _Pool, indices: str, sizes: Sequence[gathering.Scalar]) -> str:
    """ONNX counts through the whole tensor, and PyTorch within a plane."""
    draft = pool.draft
    leading = draft.add("Shape", pool.x, end=2)
    planes = gathering.count(draft, draft.add("ReduceProd", leading, keepdims=0))
    starts = draft.add("Reshape", planes, leading, allowzero=1)
    for size in sizes:
        starts = draft.add("Mul", starts, size)
    return draft.add("Sub", indices, gathering.along(draft, starts, -pool.rank - 1))


def _dividing_kernel(x: Value, sizes: Sequence[Any]) -> list[int] | None:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if all(isinstance(size, int) and isinstance(out, int) and out and size % out == 0 for size, out in pairs):
        return [size // out for size, out in pairs]
    return None


def _adaptive_windows(pool: _Pool, sizes: Sequence[Any]) -> list[gathering.WindowBounds]:
    axes = zip(pool.axes, sizes, strict=True)
    return [gathering.adaptive(pool.draft, axis, pool.size(axis), pool.scalar(size)) for axis, size in axes]


def adaptive_avg_pool(rank: int, x: Value, output_size: Any) -> Value:
    pool, sizes = _Pool(rank, x), per_axis(output_size, rank)
    draft, dtype = pool.draft, pool.draft.dtype
    if sizes == [1] * rank:
        return pool.results(draft.along("ReduceMean", pool.x, pool.axes))
    if kernel := _dividing_kernel(x, sizes):
        return avg_pool(rank, x, kernel)
    draft.dtype = "float64" if dtype == "float64" else "float32"
    y = draft.cast(pool.x, draft.dtype)
    for windows in _adaptive_windows(pool, sizes):
        y = gathering.mean(y, windows)
    return pool.results(draft.cast(y, dtype))


def adaptive_max_pool(rank: int, x: Value, output_size: Any) -> Any:
    """The exporter removes the nodes of indices that nothing uses."""
    pool, sizes = _Pool(rank, x), per_axis(output_size, rank)
    if kernel := _dividing_kernel(x, sizes):
        return _max_pool(rank, True, x, kernel)
    return pool.results(*gathering.maximum(pool.x, _adaptive_windows(pool, sizes), [*map(pool.size, pool.axes)]))


def _of_rank(translate: Callable[..., Any], rank: int | None) -> Callable[..., Any]:
    """Without a rank, the first list tells it. The exporter reads a function's name, which a partial lacks."""

    def translation(x: Value, sizes: Any, *args: Any, **keywords: Any) -> Any:
        return translate(rank or len(sizes), x, sizes, *args, **keywords)

    return translation


_OPERATORS: dict[str, Callable[..., Any]] = {
    "avg_pool{}": avg_pool,
    "max_pool{}": lambda rank, *args, **keywords: _max_pool(rank, False, *args, **keywords),
    "max_pool{}_with_indices": lambda rank, *args, **keywords: _max_pool(rank, True, *args, **keywords),
    "adaptive_avg_pool{}": adaptive_avg_pool,
    "adaptive_max_pool{}": adaptive_max_pool,
}


def of_aten() -> dict[Any, Callable[..., Any]]:
    table = {
        getattr(torch.ops.aten, name.format(f"{rank}d")).default: _of_rank(translate, rank)
        for name, translate in _OPERATORS.items()
        for rank in (1, 2, 3)
    }
    for rank in (2, 3):  # what a program that is already decomposed holds
        table[getattr(torch.ops.aten, f"_adaptive_avg_pool{rank}d").default] = _of_rank(adaptive_avg_pool, rank)
    return table


def of_stand_ins(stand_ins: dict[str, Any]) -> dict[Any, Callable[..., Any]]:
    return {operator: _of_rank(_OPERATORS[name], None) for name, operator in stand_ins.items()}
