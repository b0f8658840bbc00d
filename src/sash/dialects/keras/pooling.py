"""The pooling layers of Keras."""

from collections.abc import Callable
from typing import Any

from sash.dialects._arguments import Ints, choice, flag, per_axis
from sash.dialects._layers import Windowed, refusing
from sash.dialects._placing import Place, Window, adaptive_on, global_on
from sash.dialects._types import floats
from sash.dialects.keras._spelling import RULES, layer, read_layout
from sash.geometry.policies import Extremum, Total
from sash.ops.pooling import Pool
from sash.ops.viewed import Viewed

_RESULTS = {"Max": "largest cell", "Average": "mean of the real cells"}


def _pool(kind: str, place: Place) -> Pool:
    return Pool(place, Extremum()) if kind == "Max" else Pool(place, Total("real"), result_type=floats)


def _sliding(kind: str, rank: int) -> Callable[..., Any]:
    def average(
        pool_size: Ints,
        strides: Ints | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        *,
        dtype: str | None = None,
    ) -> Windowed:
        kernel = per_axis("pool_size", pool_size, rank)
        steps = kernel if strides is None else per_axis("strides", strides, rank)
        window = Window("pool_size", kernel, steps, rule=RULES[choice("padding", padding, RULES)])
        return refusing(_pool(kind, window.on(read_layout(rank, data_format))), {"dtype": dtype})

    def maximum(
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        *,
        dtype: str | None = None,
    ) -> Windowed:
        return average(pool_size, strides, padding, data_format, dtype=dtype)

    define = maximum if kind == "Max" else average
    return layer(f"{kind}Pooling{rank}D", f"The {_RESULTS[kind]} of each {rank}-D window.", define)


def _global(kind: str, rank: int) -> Callable[..., Any]:
    def define(data_format: str | None = None, keepdims: bool = False, *, dtype: str | None = None) -> Windowed:
        pool = _pool(kind, global_on(read_layout(rank, data_format)))
        return refusing(pool if flag("keepdims", keepdims) else Viewed(pool, drops_pooled_axes=True), {"dtype": dtype})

    return layer(f"Global{kind}Pooling{rank}D", f"The {_RESULTS[kind]} of each channel.", define)


def _adaptive(kind: str, rank: int) -> Callable[..., Any]:
    def define(output_size: Ints, data_format: str | None = None, *, dtype: str | None = None) -> Windowed:
        place = adaptive_on(read_layout(rank, data_format), per_axis("output_size", output_size, rank), least=1)
        return refusing(_pool(kind, place), {"dtype": dtype})

    text = f"The {_RESULTS[kind]} of each window, for a given number of them."
    return layer(f"Adaptive{kind}Pooling{rank}D", text, define)


def _three(make: Callable[[str, int], Callable[..., Any]], kind: str) -> list[Callable[..., Any]]:
    return [make(kind, rank) for rank in (1, 2, 3)]


MaxPooling1D, MaxPooling2D, MaxPooling3D = _three(_sliding, "Max")
AveragePooling1D, AveragePooling2D, AveragePooling3D = _three(_sliding, "Average")
GlobalMaxPooling1D, GlobalMaxPooling2D, GlobalMaxPooling3D = _three(_global, "Max")
GlobalAveragePooling1D, GlobalAveragePooling2D, GlobalAveragePooling3D = _three(_global, "Average")
AdaptiveMaxPooling1D, AdaptiveMaxPooling2D, AdaptiveMaxPooling3D = _three(_adaptive, "Max")
AdaptiveAveragePooling1D, AdaptiveAveragePooling2D, AdaptiveAveragePooling3D = _three(_adaptive, "Average")
