"""The epilogue: what happens to each result of a window between the accumulator and the destination."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

ActivationName = Literal[
    "relu", "clip", "leaky_relu", "prelu", "elu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "hard_swish",
    "hard_sigmoid",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Activation:
    """An elementwise function. Every one of them gives NaN for NaN, as in PyTorch.

        name           alpha           beta
        clip           lower bound     upper bound
        leaky_relu     slope below 0
        elu            scale below 0
        hard_sigmoid   slope           offset        (1/6 and 1/2 in PyTorch)

    The others take no numbers. `prelu` reads one slope for each channel from the operand "slopes".
    """

    name: ActivationName
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def is_transcendental(self) -> bool:
        """Whether it needs an exponential, which is approximated to the precision of float32 only."""
        return self.name in ("elu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh")


class Epilogue(NamedTuple):
    """destination = activation((result + bias) * scale + shift + residual), rounded once to the destination's type.

    The bias, the scale and the shift have one entry for each channel. The residual has the destination's shape, and
    must not overlap it. With `accumulate`, the rounded value is added to what the destination holds.

    An integer bias is added exactly, and the rest is float32. A quantising epilogue reads a factor and a zero point
    from the float32 operand "quantisation", and then ends in one of two ways. Both saturate.

        "onnx"      round(value) + zero point
        "onednn"    round(value * factor + zero point)
    """

    bias: bool = False
    scale: bool = False
    residual: bool = False
    activation: Activation | None = None
    accumulate: bool = False
    shift: bool = False
    quantises: Literal["onnx", "onednn"] | None = None

    @property
    def channel_operands(self) -> tuple[str, ...]:
        """The names of the operands that have one entry for each channel."""
        has_slopes = self.activation is not None and self.activation.name == "prelu"
        return ("bias",) * self.bias + ("scale",) * self.scale + ("shift",) * self.shift + ("slopes",) * has_slopes

    @property
    def operands(self) -> tuple[str, ...]:
        return self.channel_operands + ("quantisation",) * bool(self.quantises) + ("residual",) * self.residual

    @property
    def changes_values(self) -> bool:
        """Whether it does more than convert and store, or convert and add."""
        return bool(self.operands) or self.activation is not None


PLAIN = Epilogue()
ACCUMULATE = Epilogue(accumulate=True)
