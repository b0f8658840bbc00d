"""ONNX's operators as ONNX Script writes them."""

from sash.dialects._pasting import Spelling, functions_of, own_prefix

_ARRAYS = {"input": ("X",), "weight": ("W",), "bias": ("B",), "indices": ("I",)}

SPELLINGS = [Spelling(rf"{own_prefix('onnx')}|op|opset\d+", functions_of("onnx"), **_ARRAYS)]  # type: ignore[arg-type]
