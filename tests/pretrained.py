"""Real models against their hosts: `python -m tests.pretrained [NAME...]`. It downloads about 550 MB."""

import json
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

import sash.onnx
import sash.torch
from tests.onnx.cases import with_random_weights

TOLERANCE = 1e-3  # This is a share of the largest output.
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def compare(label, got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, f"{label}: {got.shape} is not {expected.shape}"
    difference = np.abs(got - expected).max() / np.abs(expected).max()
    print(f"{label}: differs by {difference:.1e} of the largest output", flush=True)
    assert difference <= TOLERANCE


def compare_sessions(label, path, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, sash.get_num_threads()
    sessions = sash.onnx.InferenceSession(path), onnxruntime.InferenceSession(path, options)
    for feed in feeds:
        for pair in zip(*(session.run(None, feed) for session in sessions), strict=True):
            compare(f"{label}, session, {next(iter(feed.values())).shape}", *pair)
    return sessions


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


@torch.no_grad()
def both_ways(name, kind, shapes, open_axes):
    model, inputs = Logits(kind.from_pretrained(name)).eval(), [torch.randn(shape) for shape in shapes]
    fast = torch.compile(model, backend="sash", options={"frozen": True})
    for x in inputs:
        compare(f"{name}, compiled, {tuple(x.shape)}", fast(x), model(x))
    with tempfile.TemporaryDirectory() as folder:
        path, settings = Path(folder, "model.onnx"), {"input_names": ["x"], "dynamic_axes": {"x": open_axes}}
        torch.onnx.export(model, (inputs[0],), path, dynamo=False, **settings)
        compare_sessions(name, path, [{"x": x.numpy()} for x in inputs])


def resnet():
    shapes = (1, 3, 224, 224), (2, 3, 161, 200)
    both_ways("microsoft/resnet-50", transformers.ResNetForImageClassification, shapes, [0, 2, 3])


def wav2vec2():
    both_ways("facebook/wav2vec2-base-960h", transformers.Wav2Vec2ForCTC, [(1, 16000), (1, 37001)], [1])


def light():
    paths = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))
    assert paths
    for path in paths:
        (given,) = sash.onnx.InferenceSession(path).get_inputs()
        feeds = [{given.name: torch.rand(given.shape).numpy()}]
        compare_sessions(path.stem, path, feeds)
        compare_sessions(f"{path.stem} with random weights", with_random_weights(onnx.load(path)), feeds)


def voice():
    """Its two scales of noise are 0, so that it has one right answer."""
    path, settings = (hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json"))
    symbols = json.loads(Path(settings).read_text(encoding="utf-8"))["phoneme_id_map"]
    feeds = []
    for words in 2, 12:
        ids = [number for symbol in "^" + "sol mi fa " * words + "$" for number in (*symbols[symbol], *symbols["_"])]
        feeds.append({"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": np.float32([0, 1, 0])})
    sessions = compare_sessions("voice", path, feeds)
    for feed in feeds:
        ratio = statistics.median(seconds(sessions[1], feed) / seconds(sessions[0], feed) for _ in range(9))
        print(f"voice, {feed['input'].size} symbols: ONNX Runtime takes {ratio:.2f} times as long as sash", flush=True)
        assert ratio >= 1


def seconds(session, feed):
    time.sleep(0.1)  # The other runtime's threads stop spinning.
    session.run(None, feed)
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    checks = {check.__name__: check for check in (resnet, wav2vec2, light, voice)}
    for name in sys.argv[1:] or checks:
        checks[name]()
