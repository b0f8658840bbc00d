"""The programs of convolution, and the packed weights that a frozen layer keeps between them.

Images and features are dense (batch, channels, *spatial). Weights are (groups, filters, channels, *kernel), with any
pitches.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sash.convolution import planning
from sash.convolution.packers import pack_step
from sash.convolution.packing import Packing
from sash.copying.reorder import reorder_steps
from sash.epilogue import Epilogue
from sash.geometry.axes import Shape, adaptive
from sash.geometry.policies import Total
from sash.jit.target import Target
from sash.pooling import planning as pooling_planning
from sash.problems import Array, Convolution, Pooling
from sash.programs.factory import numbered, program_for
from sash.quantisation import INT32
from sash.runtime.layout import Layout, Order, order_of
from sash.runtime.memory import Memory, allocate_bytes
from sash.runtime.program import Program
from sash.runtime.steps import Operand, Step


class Arrangement(NamedTuple):
    """How a convolution's arrays lie in memory, and how it may be computed."""

    channels_last: bool
    weight_pitches: Shape
    allows_winograd: bool
    changes_order: bool = False  # Going forward, the input lies in the other order than the output.

    def order(self, problem: Convolution) -> Order:
        return order_of(2 + len(problem.windows), channels_last=self.channels_last)

    def source(self, problem: Convolution) -> Layout:
        order = order_of(2 + len(problem.windows), channels_last=self.channels_last != self.changes_order)
        return Layout.dense(problem.input_shape, problem.types.source, order)

    def weights(self, problem: Convolution) -> Layout:
        return Layout(problem.weight_shape, problem.types.weights, self.weight_pitches)


class ForwardProgram(Program):
    __slots__ = ("packing",)

    packing: Packing | None  # If the last input is packed weights, they must be in this order.


def forward(problem: Convolution, arrangement: Arrangement, is_frozen: bool, target: Target) -> ForwardProgram:
    """From the input, the weights, the epilogue's operands and any zero point to the output.

    A frozen layer passes its packed weights too, as the last input. Otherwise the first step packs them.
    """
    order, types, shape = arrangement.order(problem), problem.types, problem.output_shape
    output = Layout.dense(shape, types.destination, order)
    inputs = {"source": arrangement.source(problem), "weights": arrangement.weights(problem)}
    for name in problem.epilogue.operands:
        dtype = (INT32 if name == "bias" else np.dtype(np.float32)) if types.has_zero_point else types.weights
        inputs[name] = (
            output if name == "residual" else Layout((2,) if name == "quantisation" else shape[1:2], dtype, (1,))
        )
    if types.has_zero_point:
        inputs["zero_point"] = Layout((1,), INT32, (1,))
    if is_frozen:
        inputs["packed"] = Layout((0,), types.accumulator, (1,))  # Its size is known once a strategy is chosen.
    options = planning.Options(arrangement.allows_winograd, is_frozen)
    steps, packing, _ = planning.plan(problem, numbered(inputs, {"destination": output}), target, options)
    if is_frozen and packing:
        inputs["packed"] = packing.layout
    program = ForwardProgram([*inputs.values()], [output], steps)
    program.packing = packing if is_frozen else None
    return program


class WantedGradients(NamedTuple):
    """The gradients that a backward program gives."""

    input: bool
    weight_pitches: Shape | None  # The weights' gradient is wanted with these pitches.
    bias: bool


def backward(problem: Convolution, arrangement: Arrangement, wanted: WantedGradients, target: Target) -> Program:
    """From the output's gradient, the input and the weights to the wanted gradients. Only the input's accumulates."""
    order, types, weights = arrangement.order(problem), problem.types, arrangement.weights(problem)
    x = Layout.dense(problem.input_shape, types.source, order)
    inputs = {"gradient": Layout.dense(problem.output_shape, types.destination, order), "input": x, "weights": weights}
    outputs = {"input's": x} if wanted.input else {}
    if wanted.weight_pitches:
        outputs["weights'"] = weights._replace(pitches=wanted.weight_pitches)
    if wanted.bias:
        outputs["bias's"] = Layout(problem.output_shape[1:2], types.weights, (1,))

    operands, steps = numbered(inputs, outputs), list[Step]()
    if wanted.input:
        turned = types._replace(source=types.destination, destination=types.source)
        epilogue = Epilogue(accumulate=problem.epilogue.accumulate)
        inverse = replace(problem, transposed=not problem.transposed, types=turned, epilogue=epilogue)
        own = {"source": operands["gradient"], "weights": operands["weights"], "destination": operands["input's"]}
        steps += planning.plan(inverse, own, target, planning.Options(arrangement.allows_winograd)).steps
    if wanted.weight_pitches:
        image, features = (operands["input"], operands["gradient"])[:: -1 if problem.transposed else 1]
        steps += planning.weight_gradient_steps(problem, image, features, operands["weights'"], target)
    if wanted.bias:
        steps += _bias_gradient_steps(operands["gradient"], operands["bias's"], order, target)
    return Program([*inputs.values()], [*outputs.values()], steps)


def _bias_gradient_steps(gradient: Operand, sums: Operand, order: Order, target: Target) -> list[Step]:
    """It is a global sum over every axis but the channels."""
    shape, dtype, _ = gradient.layout
    if 0 in shape:
        return reorder_steps({"destination": sums}, target)
    axes = (0, *range(2, len(shape)))
    windows = tuple([adaptive(shape[axis], 1) for axis in axes])
    problem = Pooling(shape, axes, windows, Total(), None, dtype, sums.layout.dtype)
    destination = sums.viewed(Layout.dense(problem.output_shape, problem.result_dtype, order))
    operands = {"source": gradient, "destination": destination}
    return pooling_planning.plan(problem, operands, target, pooling_planning.Options(order))


def _packing(packing: Packing, weights: Layout, target: Target) -> Program:
    step = pack_step(packing, Operand(0, weights), Operand(1, packing.layout), target)
    return Program([weights], [packing.layout], [step])


class PackedWeights:
    """The packed copies of weights that do not change. Each is made when a program first needs it.

    A layer seldom needs more than two, one for Winograd and one for the rest. Past the limit, the oldest go.
    """

    def __init__(self, memory: Memory, layout: Layout) -> None:
        self._memory, self._layout = memory, layout
        self.copies: dict[Packing, Array] = {}

    def packed(self, packing: Packing) -> Array:
        packed = self.copies.get(packing)
        if packed is None:
            # Other threads may be reading the dictionary, so it is replaced and never changed.
            kept, room = [*self.copies.items()], planning.room_for_packing(self._layout.size) - packing.layout.size
            while kept and sum(copy.nbytes for _, copy in kept) > room:
                del kept[0]
            self.copies = dict(kept)
            packed = allocate_bytes(packing.layout.size).view(packing.layout.dtype)
            program_for(_packing, packing, self._layout)(self._memory, packed)
            self.copies = {**self.copies, packing: packed}
        return packed
