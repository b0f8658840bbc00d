"""Subclasses of PyTorch's window modules that run on sash, and take the further arguments of `functional`."""

import inspect
from typing import Any

from torch import nn

from sash.errors import SashError
from sash.torch.forwards import FORWARDS


def _subclass(name: str) -> Any:
    stock = getattr(nn, name)
    signature = inspect.signature(stock.__init__)

    def initialise(self: Any, *args: Any, **keywords: Any) -> None:
        further = {"dilation": keywords.pop("dilation", 1)} if name.startswith("AvgPool") else {}
        given = signature.bind(self, *args, **keywords)
        padding = given.arguments.get("padding", 0)
        if isinstance(padding, str) or (isinstance(padding, list | tuple) and not all(type(p) is int for p in padding)):
            if given.arguments.get("padding_mode", "zeros") == "zeros":
                further["padding"] = given.arguments.pop("padding")  # PyTorch's constructor would refuse it
            elif not isinstance(padding, str):
                raise SashError(f"padding={padding} needs padding_mode='zeros'. Use a padding layer before {name}.")
        stock.__init__(*given.args, **given.kwargs)
        vars(self).update(further)

    members = {"__init__": initialise, "forward": FORWARDS[name], "__doc__": f"`torch.nn.{name}`, on sash."}
    return type(name, (stock,), {**members, "__module__": "sash.torch"})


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
