"""Exports give PyTorch's answers in ONNX Runtime, OpenVINO and onnx.reference.

An export takes seconds, so each model holds many layers. `SASH_EXPORT_SEEDS=20` tries that many random models at fixed
sizes and at dynamic ones, with every kind of pool in every rank.
"""

import functools
import itertools
import os
import random
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnxscript import opset18
from torch import nn
from torch.nn import functional as F
from torch.onnx._internal._lazy_import import onnxscript_apis

import sash
import sash.onnx
import sash.torch
from sash.geometry import rules
from sash.geometry.axes import Axis
from sash.geometry.rules import ceil_overhang

sys.modules["openvino.tools.ovc"] = None  # it reports usage over the network
import openvino  # noqa: E402

THOROUGH = "SASH_EXPORT_SEEDS" in os.environ
SEEDS = range(int(os.environ.get("SASH_EXPORT_SEEDS", "1")))
DYNAMIC = ({0: "batch", 2: "depth", 3: "height", 4: "width"},)


@pytest.fixture(scope="module", autouse=True)
def stock_translations_built_once():
    """The exporter compiles its own translations anew for every export."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnxscript_apis, "get_torchlib_ops", functools.cache(onnxscript_apis.get_torchlib_ops))
        yield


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
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(data, options)
    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(data), "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    )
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
    faults = list(map(str, sash.onnx.check(proto)))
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
                    faults.append(f"{runtime} at {shape}: {want.dtype} of {layer}, {batched=}")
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
    kinds = [(name, rank) for name in families for rank in (1, 2, 3)]
    kinds = kinds if THOROUGH else [(name, 1 + (seed + place) % 3) for place, name in enumerate(families)]
    return Layers([(rank, rng.random() < 0.7, random_layer(rng, name, rank)) for name, rank in kinds])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pools_at_a_fixed_size(seed):
    rng = random.Random(seed)
    assert_exact(random_model(2 * seed), [(2, 2, *(rng.randint(7, 12) for _ in range(3)))])


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pools_at_dynamic_sizes(seed):
    shapes = [(2, 2, 8, 9, 12), (1, 2, 7, 8, 7), (3, 2, 9, 7, 10), (1, 2, 7, 10, 17)]
    assert_exact(random_model(2 * seed + 1), shapes, dynamic_shapes=DYNAMIC)


def sizes_after_ceil_mode(x):
    y = F.max_pool2d(x, 2, 2, 1, ceil_mode=True)  # the last window is dropped at odd sizes only
    return y.flatten(2) + torch.arange(y.shape[2] * y.shape[3])


def test_an_accelerated_model_with_sashs_modules_and_common_idioms():
    layers = [
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False, divisor_override=2),
        nn.AdaptiveMaxPool2d((5, None), return_indices=True),
        nn.MaxPool2d((3, 1), 1, (1, 0)),
        nn.MaxPool2d(3, 1, 1, return_indices=True),
        sash.torch.MaxPool2d(3, 2, "same", return_indices=True),
        sash.torch.AvgPool2d(3, 2, ((0, 1), (1, 3)), ceil_mode=True),
        Calling(lambda x: F.max_pool2d(x.to(torch.int8), 2, 1)),
        Calling(sizes_after_ceil_mode),
        Calling(lambda x: F.avg_pool2d(x, x.shape[2:])),
        Calling(lambda x: F.max_pool2d(x, (2, x.shape[3]))),
        Calling(lambda x: F.adaptive_avg_pool2d(x, (x.shape[2] // 2, 3))),
    ]
    model = sash.torch.accelerate(Layers([(2, True, layer) for layer in layers]))
    assert_exact(model, [(2, 2, 2, 9, 12), (1, 2, 1, 6, 7)], dynamic_shapes=DYNAMIC)


def test_a_file_a_table_of_ones_own_and_nothing_left_behind(tmp_path):
    model = nn.Sequential(nn.AdaptiveAvgPool1d(13), nn.ReLU()).eval()
    x = cells((2, 7))
    x[0, 0] = torch.inf  # it must stay in its own windows
    table = {torch.ops.aten.relu.default: lambda x: opset18.Neg(x)}
    sash.torch.export_onnx(model, x, tmp_path / "model.onnx", custom_translation_table=table, verbose=False)
    for run in runtimes(onnx.load(tmp_path / "model.onnx")).values():
        np.testing.assert_array_equal(run(x.numpy())[0], -model[0](x))
    assert len(table) == 1 and not torch.overrides._get_current_function_mode_stack()


def test_the_table_alone_on_a_captured_program_and_a_long_signal():
    model, x = nn.AdaptiveMaxPool1d(1013).eval(), torch.arange(480_001.0)[None]
    captured = torch.export.export(model, (cells((1, 50)),), dynamic_shapes=({1: torch.export.Dim.DYNAMIC},))
    program = torch.onnx.export(captured, custom_translation_table=sash.torch.onnx_translations(), verbose=False)
    for run in runtimes(program.model_proto).values():
        np.testing.assert_array_equal(run(x.numpy())[0], model(x))


def test_the_torchscript_exporter_is_refused():
    with pytest.raises(sash.SashError, match="dynamo=False"):
        sash.torch.export_onnx(nn.AvgPool2d(2), torch.ones(1, 1, 2, 2), dynamo=False)


def test_one_overhang_gives_ceil_mode_at_every_size():
    for size, kernel, stride, dilation, left, right in itertools.product(*[range(1, 5)] * 4, range(3), range(6)):
        axis = Axis(size, kernel, stride, dilation, left, right)
        if (outputs := rules.ceil(axis).outputs) > 0:
            assert replace(axis, right=right + ceil_overhang(kernel, stride, dilation, right)).outputs == outputs
