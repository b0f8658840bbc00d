"""Measure what an epilogue adds to a convolution with packed weights."""

from dataclasses import replace
from itertools import product

import numpy as np

from . import arrays, report
from .convolution_workloads import WORKLOADS
from .measure import median_ratio


def bound_program(workload, layout: str, epilogue):
    """A call of the layer's program on arrays that are made beforehand, and its destination and operands."""
    from sash.programs import convolution
    from sash.programs.factory import program_for
    from sash.runtime.layout import ArrayForm, Layout

    op, (x, weight) = workload.operation(), workload.make_inputs(layout)
    problem = replace(op.resolve(x, weight), epilogue=epilogue)
    weight = op.canonical_weight(weight, problem)
    arrangement = convolution.Arrangement(layout == arrays.CHANNELS_LAST, Layout.of(weight).pitches, True)
    program = program_for(convolution.forward, problem, arrangement, True)
    packed = convolution.PackedWeights(weight, program.inputs[1]).packed(program.packing)
    x, *operands, y = (ArrayForm(own).new() for own in (program.inputs[0], *program.inputs[2:-1], *program.outputs))
    for array in x, *operands:
        array[...] = arrays.random(array.shape)
    return (lambda: program(x, weight, *operands, packed, y)), y, dict(zip(epilogue.operands, operands, strict=True))


def run() -> None:
    from sash.epilogue import PLAIN, Activation, Epilogue
    from sash.reference.epilogue import apply_epilogue

    epilogues = {
        "Bias, residual and ReLU": Epilogue(bias=True, residual=True, activation=Activation("relu")),
        "Bias and SiLU": Epilogue(bias=True, activation=Activation("silu")),
    }
    rows = []
    for workload, layout in product(WORKLOADS, arrays.LAYOUTS):
        if "3x3" in workload.name or workload.name in ("atrous", "unet-3d", "1x1", "depthwise-3"):
            bare, sums, _ = bound_program(workload, layout, PLAIN)
            rows.append([workload.name, layout])
            for epilogue in epilogues.values():
                fused, y, operands = bound_program(workload, layout, epilogue)
                rows[-1].append(f"{median_ratio(fused, bare):.3f}")
                np.testing.assert_allclose(y, apply_epilogue(epilogue, sums, operands), rtol=1e-5, atol=1e-5)
    report.print_setup()
    caption = (
        "The time with an epilogue over the time of the bare convolution, float32: the median of turns side by side."
    )
    report.print_table(caption, ["Workload", "Layout", *epilogues], rows, labels=2)
