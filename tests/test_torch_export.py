"""Exports give PyTorch's answers in ONNX Runtime, OpenVINO and onnx.reference.

An export takes seconds, so each model holds many layers. `SASH_EXPORT_SEEDS=20` tries that many random models.
"""

import os
import random
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn
from torch.nn import functional as F

import sash
import sash.torch

sys.modules["openvino.tools.ovc"] = None  # it reports usage over the network
import openvino  # noqa: E402

SEEDS = range(int(os.environ.get("SASH_EXPORT_SEEDS", "1")))
DYNAMIC = ({0: "batch", 2: "depth", 3: "height", 4: "width"},)


class Layers(nn.Module):
    """Each layer is (rank, batched, module), and sees a view of one 5-D input."""

    def __init__(self, layers):
        super().__init__()
        self.views = [layer[:2] for layer in layers]
        self.layers = nn.ModuleList(layer[2] for layer in layers)
        self.eval()

    def each(self, x):
        views = {3: x, 2: x[:, :, 0], 1: x[:, :, 0, 0]}
        for (rank, batched), layer in zip(self.views, self.layers, strict=True):
            results = layer(views[rank] if batched else views[rank][0])
            for result in results if isinstance(results, tuple) else [results]:
                yield layer, batched, result

    def forward(self, x):
        return [result for *_, result in self.each(x)]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def runtimes(proto):
    data = proto.SerializeToString()
    session = onnxruntime.InferenceSession(data)
    core = openvino.Core()
    compiled = core.compile_model(core.read_model(data), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    reference = ReferenceEvaluator(proto)
    name = proto.graph.input[0].name
    return {
        "ONNX Runtime": lambda x: session.run(None, {name: x}),
        "OpenVINO": lambda x: compiled(x).to_tuple(),
        "onnx.reference": lambda x: reference.run(None, {name: x}),
    }


def cells(shape):
    """Few distinct values, so that maxima tie. Most are negative, so that padding with zeros would show."""
    return torch.randint(-6, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def assert_exact(model, shapes, **options):
    proto = sash.torch.export_onnx(model, (cells(shapes[0]),), verbose=False, **options).model_proto
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    faults = []
    for runtime, run in runtimes(proto).items():
        for shape in shapes:
            x = cells(shape)
            with torch.no_grad():
                expected = list(model.each(x))
            for got, (layer, batched, want) in zip(run(x.numpy()), expected, strict=True):
                want = want.numpy()
                tolerance = 0 if "Max" in type(layer).__name__ else 1e-5
                alike = (got.shape, got.dtype) == (want.shape, want.dtype)
                if not (alike and np.allclose(got, want, rtol=tolerance, atol=tolerance)):
                    faults.append(
                        f"{runtime} at {shape}: {want.dtype} of {layer} {vars(layer).get('divisor_override')} {batched=}"
                    )
    assert not faults, "\n".join(faults)
    return proto


def random_layer(rng, family, rank):
    def each(low, high):
        return tuple(rng.randint(low, high) for _ in range(rank))

    make = getattr(nn, f"{family}{rank}d")
    if family.startswith("Adaptive"):
        sizes = tuple(rng.choice([1, 2, 3, 4, 5, 7, 13, None if rank > 1 else 6]) for _ in range(rank))
        return make(sizes, rng.random() < 0.7) if "Max" in family else make(sizes)
    kernel, stride, ceil_mode = each(1, 4), each(1, rng.choice([1, 3, 4])), rng.random() < 0.7
    padding = tuple(rng.randint(0, taps // 2) for taps in kernel)
    if family == "MaxPool":
        return make(kernel, stride, padding, each(1, rng.choice([1, 2])), rng.random() < 0.5, ceil_mode)
    if family == "LPPool":
        return make(rng.choice([1, 2, 4, float("inf")]), kernel[0] if rank == 1 else kernel, stride, ceil_mode)
    divisor = {"divisor_override": rng.choice([None, None, 1, 5, -3])} if rank > 1 else {}
    return make(kernel, stride, padding, ceil_mode, rng.random() < 0.7, **divisor)


def random_model(seed):
    rng = random.Random(seed)
    families = "AdaptiveAvgPool", "AdaptiveMaxPool", "MaxPool", "AvgPool", "LPPool"
    return Layers(
        [(rank, rng.random() < 0.7, random_layer(rng, name, rank)) for name in families for rank in (1, 2, 3)]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pools_at_a_fixed_size(seed):
    rng = random.Random(seed)
    assert_exact(random_model(2 * seed), [(2, 2, *(rng.randint(7, 12) for _ in range(3)))])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pools_at_dynamic_sizes(seed):
    shapes = [(2, 2, 8, 9, 12), (1, 2, 7, 8, 7), (3, 2, 9, 7, 10), (1, 2, 7, 10, 17)]
    assert_exact(random_model(2 * seed + 1), shapes, dynamic_shapes=DYNAMIC)
