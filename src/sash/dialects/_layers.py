"""What layer classes share: they know their weights' shapes, and have arguments that leave the windows alone."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Number
from typing import Any

from sash.dialects._arguments import refusal
from sash.dialects._convolving import require_kernel
from sash.geometry.axes import Shape
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool
from sash.ops.viewed import Viewed
from sash.ops.weights import WeightSizes
from sash.problems import DType

Windowed = Pool | Convolve | Viewed


def without(unread: str, **readers: Callable[[Any], object]) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """For `operation`: it drops the keywords that match a pattern, and makes plain values of some others."""
    return lambda keywords: {
        key: readers[key](value) if key in readers else value
        for key, value in keywords.items()
        if not re.fullmatch(unread, key)
    }


def name_of(value: Any) -> Any:
    """Of a type, a function or an object, or of what Keras stores for one. A literal stays as it is."""
    if isinstance(value, Mapping):
        config = value.get("config")
        return name_of(config.get("name", value.get("class_name")) if isinstance(config, Mapping) else config)
    if value is None or isinstance(value, str | Number | list | tuple):
        return value
    return str(getattr(value, "__name__", None) or getattr(value, "name", None) or type(value).__name__)


def sizes_of(inputs: int, outputs: int, groups: int, kernel: Shape, *, transposed: bool) -> WeightSizes:
    if inputs % groups or outputs % groups:
        raise refusal("groups", groups, f"does not divide both {inputs} and {outputs} channels. Pass one that does.")
    filters, channels = (inputs, outputs) if transposed else (outputs, inputs)
    return WeightSizes(groups, filters // groups, channels // groups, kernel)


def as_layer(op: Convolve, name: str, outputs: int, groups: int, kernel: Shape, *, use_bias: bool) -> Convolve:
    """`name` is the argument that gives the `outputs`."""
    if outputs % groups:
        raise refusal(name, outputs, f"cannot be shared among {groups} groups. Pass a multiple of {groups}.")

    def agree(weight_sizes: WeightSizes, has_bias: bool) -> None:
        require_kernel("kernel_size", kernel, weight_sizes)
        if outputs != (given := weight_sizes.outputs(op.transposed)):
            raise refusal(name, outputs, f"contradicts the weight, which gives {given}. Pass that number.")
        require_bias(use_bias, has_bias)

    def implied(inputs: int) -> tuple[Shape, ...]:
        return op.shapes_of(sizes_of(inputs, outputs, groups, kernel, transposed=op.transposed), has_bias=use_bias)

    return replace(op, agree=agree, implied=implied)


def require_bias(use_bias: bool, has_bias: bool) -> None:
    if has_bias != use_bias:
        fix = "but there is a bias. Drop it" if has_bias else "but there is no bias. Give one"
        raise refusal("use_bias", use_bias, f"is in effect, {fix}, or pass use_bias={has_bias}.")


def refusing(op: Windowed, types: Mapping[str, object], **others: object) -> Windowed:
    """It explains and compares as `op`. It runs only if `others` are None, and `types` are None or the input's."""
    types, others = ({key: own for key, own in given.items() if own is not None} for given in (types, others))
    for name, value in (types | others).items():
        if not isinstance(value, str):
            raise refusal(name, value, "is not a name, nor a thing that has one. Leave it out.")

    def require_honoured(dtype: DType) -> None:
        for name, value in others.items():
            raise refusal(name, value, "is not applied by sash, which computes the windows. Leave it out and apply it.")
        for name, value in types.items():
            if value != dtype.name:
                raise refusal(name, value, f"is not the input's type, {dtype}. Leave it out, and convert the arrays.")

    if not types and not others:
        return op
    return replace(op if isinstance(op, Viewed) else Viewed(op), require_honoured=require_honoured)


def named(name: str, text: str, define: Callable[..., Operation]) -> Callable[..., Any]:
    """For a function that is made once for each number of dimensions."""
    define.__name__, define.__qualname__, define.__doc__ = name, name, text
    return define
