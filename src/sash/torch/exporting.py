"""Export to ONNX with PyTorch's own answers from every pool."""

from collections.abc import Callable
from typing import Any

import torch

from sash.errors import SashError, require_extra


def onnx_translations() -> dict[Any, Callable[..., Any]]:
    """Exact translations of PyTorch's pools, for `torch.onnx.export(custom_translation_table=...)`.

    With dynamic sizes use `export_onnx`, which also keeps PyTorch from fixing them while it captures the model.
    """
    require_extra("export", "onnx", "onnxscript")
    from sash.torch import onnx_pools

    return onnx_pools.of_aten()


def export_onnx(model: Any, args: Any = (), f: Any = None, **options: Any) -> "torch.onnx.ONNXProgram":
    """`torch.onnx.export`, with its arguments and its result, and with every pool exact."""
    if not options.pop("dynamo", True):
        raise SashError("dynamo=False picks the TorchScript exporter, which takes no translations. Leave it out.")
    table = onnx_translations()
    from sash.torch import onnx_pools, unguarded

    table |= onnx_pools.of_stand_ins(unguarded.STAND_INS) | (options.pop("custom_translation_table", None) or {})
    with unguarded.Unguarded():
        program = torch.onnx.export(model, args, f, dynamo=True, custom_translation_table=table, **options)
    assert program is not None
    return program
