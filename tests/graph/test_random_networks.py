"""Random networks give their host's answer through both ways in, at several sizes."""

import io

import onnxruntime
import pytest
import torch

import sash.onnx
import sash.torch
from tests.graph.networks import SEEDS, RandomNetwork, assert_agree

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)


@pytest.mark.parametrize("seed", SEEDS)
def test_from_pytorch(seed):
    model = RandomNetwork(seed)
    torch.compiler.reset()
    fast = torch.compile(model, backend="sash", fullgraph=True, options={"frozen": seed % 3 > 0})
    with torch.no_grad():
        for x in model.examples()[:2] if seed % 2 else model.examples()[::2]:
            assert_agree(fast(x), model(x))
        assert any(step.runner == "sash" for step in sash.torch.report(fast, x).steps)


@pytest.mark.parametrize("seed", SEEDS)
def test_from_onnx(seed):
    model, file = RandomNetwork(seed), io.BytesIO()
    examples, open_axes = model.examples(), {"x": [0, *range(2, model.rank + 2)]}
    settings = {"opset_version": (14, 17, 20)[seed % 3], "do_constant_folding": seed % 2 == 0}
    torch.onnx.export(model, (examples[0],), file, dynamo=False, input_names=["x"], dynamic_axes=open_axes, **settings)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, host = sash.onnx.InferenceSession(file.getvalue()), onnxruntime.InferenceSession(file.getvalue(), options)
    for feed in ({"x": x.numpy()} for x in examples):
        assert_agree(session.run(None, feed), host.run(None, feed))
    assert any(step.runner == "sash" for step in session.report(feed).steps)
