"""Subclasses of PyTorch's window modules that run on sash, and take the further arguments of `functional`."""

import functools
import inspect
from typing import Any

from torch import nn

from sash.dialects._arguments import choice
from sash.torch.calls import is_paired
from sash.torch.forwards import FORWARDS, convolve


def _subclass(name: str) -> Any:
    stock, averages = getattr(nn, name), name.startswith("AvgPool")
    signature = inspect.signature(stock.__init__)

    @functools.wraps(stock.__init__)
    def initialise(self: Any, *args: Any, **keywords: Any) -> None:
        further = {"dilation": keywords.pop("dilation", 1)} if averages else {}
        given = signature.bind(self, *args, **keywords)
        padding = given.arguments.get("padding", 0)
        if isinstance(padding, str):
            choice("padding", padding, ("same", "valid"))
        if isinstance(padding, str) or is_paired(padding):
            further["padding"], given.arguments["padding"] = padding, 0  # PyTorch's constructor would refuse it
        stock.__init__(*given.args, **given.kwargs)
        vars(self).update(further)

    members = {"__init__": initialise, "__doc__": f"`torch.nn.{name}`, on sash.", "__module__": "sash.torch"}
    # Subclasses of a convolution override `_conv_forward`, so `forward` must still lead there.
    members |= (
        {"_conv_forward": convolve}
        if hasattr(stock, "_conv_forward") and "Transpose" not in name
        else {"forward": FORWARDS[name]}
    )
    if averages:
        members["extra_repr"] = lambda self: f"{stock.extra_repr(self)}, dilation={self.dilation}"
    return type(name, (stock,), members)


def _three(family: str) -> list[Any]:
    return [_subclass(f"{family}{rank}d") for rank in (1, 2, 3)]


MaxPool1d, MaxPool2d, MaxPool3d = _three("MaxPool")
AvgPool1d, AvgPool2d, AvgPool3d = _three("AvgPool")
LPPool1d, LPPool2d, LPPool3d = _three("LPPool")
AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d = _three("AdaptiveAvgPool")
AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d = _three("AdaptiveMaxPool")
MaxUnpool1d, MaxUnpool2d, MaxUnpool3d = _three("MaxUnpool")
Conv1d, Conv2d, Conv3d = _three("Conv")
ConvTranspose1d, ConvTranspose2d, ConvTranspose3d = _three("ConvTranspose")
