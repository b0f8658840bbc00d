"""What a race runs, and who runs it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import arrays


@dataclass(frozen=True)
class Workload:
    """A float32 call of `torch.nn.functional`, the one spelling that every contender translates from."""

    name: str
    op: str
    shapes: list[tuple[int, ...]]  # one an input
    arguments: dict

    def make_inputs(self, layout: str) -> list[np.ndarray]:
        return [arrays.random(shape, layout) for shape in self.shapes]

    def per_axis(self, argument: str, default: int | None = None) -> list[int]:
        return [self.arguments.get(argument, default)] * (len(self.shapes[0]) - 2)

    def operation(self):
        from sash.dialects import torch  # late, to keep sash out of the peers' processes

        return getattr(torch, self.op)(**self.arguments)


@dataclass(frozen=True)
class Entry:
    """All that a contender is told about one row of the table."""

    workload: Workload
    layout: str
    output_shape: tuple[int, ...]


# Does the work that a model does once, and returns the call to time; or None if the library has no such operation.
# The call returns a list of arrays or tensors: the output, then any gradients.
Contender = Callable[[Entry], Callable[[], list] | None]


@dataclass(frozen=True)
class Window:
    """A window as ONNX and oneDNN take it: sizes round down, so ceil mode is more padding on the right."""

    kernel: list[int]
    stride: list[int]
    dilation: list[int]
    left: list[int]
    right: list[int]

    @classmethod
    def between(cls, sizes, outputs, kernel, stride, dilation, padding) -> "Window":
        reach = (np.array(outputs) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
        right = np.maximum(reach - sizes - padding, padding)
        return cls(list(kernel), stride, dilation, padding, right.tolist())
