"""What a user does first, with sash and no extra. A script that needs nothing else of the checkout."""

import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import sash
from sash.dialects import torch

numbers = np.random.default_rng(0)

AVERAGES = [
    (torch.avg_pool2d(3, 1, 1, count_include_pad=False), (4, 64, 28, 29)),
    (torch.avg_pool2d(15, 2, 7), (2, 16, 75, 75)),
    (torch.adaptive_avg_pool2d(1), (8, 512, 7, 7)),
    (torch.adaptive_avg_pool2d(7), (4, 64, 31, 31)),
]
CONVOLUTIONS = [
    (torch.conv2d(stride=2, padding=3), (2, 3, 65, 65), (32, 3, 7, 7)),
    (torch.conv2d(padding=1), (2, 64, 28, 28), (64, 64, 3, 3)),
    (torch.conv2d(), (2, 64, 28, 28), (96, 64, 1, 1)),
    (torch.conv2d(padding=1, groups=48), (2, 48, 45, 45), (48, 1, 3, 3)),
    (torch.conv2d(padding=1, groups=16), (2, 32, 29, 29), (32, 2, 3, 3)),
    (torch.conv_transpose2d(stride=2, padding=1), (2, 32, 15, 15), (32, 24, 4, 4)),
]


def normal(shape):
    return numbers.standard_normal(shape, np.float32)


def in_both_layouts(x):
    return x, np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def check_linear(op, x, *weights):
    """An operation that is linear in each input, so a gradient's product with any direction follows from its result."""
    expected = sash.reference.evaluate(op, x, *weights)
    grad, inputs = normal(expected.shape), [x, *weights]
    directions = [normal(array.shape) for array in inputs]
    moved = [sash.reference.evaluate(op, *inputs[:at], way, *inputs[at + 1 :]) for at, way in enumerate(directions)]
    for laid in in_both_layouts(x):
        y, pullback = op.vjp(laid, *weights)
        np.testing.assert_allclose(y, expected, rtol=0, atol=2e-5 * abs(expected).max(), err_msg=str(op))
        for gradient, direction, change in zip(pullback(grad), directions, moved, strict=True):
            terms = grad.astype(float) * change
            assert abs((gradient.astype(float) * direction).sum() - terms.sum()) < 1e-4 * np.linalg.norm(terms), op


def check_maximum(x):
    op, indexed = (torch.max_pool2d(3, 2, 1, ceil_mode=True, return_indices=wanted) for wanted in (False, True))
    values, indices = sash.reference.evaluate(indexed, x)
    grad, gradient = numbers.integers(-9, 9, values.shape).astype(x.dtype), np.zeros_like(x)
    batch, channel = np.indices(indices.shape)[:2]
    np.add.at(gradient, (batch, channel, *np.divmod(indices, x.shape[-1])), grad)
    for laid in in_both_layouts(x):
        np.testing.assert_array_equal(op(laid), values)
        for got, expected in zip(indexed(laid), (values, indices), strict=True):
            np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(op.backward(grad, laid)[0], gradient)
    for dtype in np.uint8, np.float16, np.float64:
        typed = abs(x * 40).astype(dtype)
        np.testing.assert_array_equal(op(typed), sash.reference.evaluate(op, typed))


def command(*arguments, status=0):
    done = subprocess.run([Path(sys.executable).with_name("sash"), *arguments], capture_output=True, text=True)
    assert done.returncode == status and not (status == 0 and done.stderr), done
    return done.stdout + done.stderr


def check_commands():
    call, shape = "torch.max_pool2d(3, stride=2, ceil_mode=True)", ["--shape", "1,8,20,20"]
    assert "reference" in command("demo")
    assert "(1, 8, 10, 10)" in command("explain", call, *shape)
    assert "def translated" in command("translate", "onnx.MaxPool(kernel_shape=[3, 3])", *shape, "--to", "torch")
    assert "differ" in command("compare", call, "torch.max_pool2d(3, 2)", *shape)
    np.save("in.npy", x := normal((1, 8, 20, 20)))
    command("run", call, "in.npy", "-o", "out.npy")
    expected = sash.reference.evaluate(torch.max_pool2d(3, stride=2, ceil_mode=True), x)
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    assert "pip install '.[onnx]'" in command("check", "model.onnx", status=2)
    assert "sash --help" in command("no-such-command", status=2)


if __name__ == "__main__":
    assert Path(sash.__file__).is_relative_to(sys.prefix), sash.__file__
    assert not any(map(find_spec, ["torch", "onnx", "dask", "ml_dtypes"]))
    sash.set_num_threads(2)
    check_commands()
    check_maximum(normal((4, 32, 57, 57)))
    for op, *shapes in AVERAGES + CONVOLUTIONS:
        check_linear(op, *map(normal, shapes))
    assert threading.active_count() > 1, "no worker was started"
