"""Compare real models with their ports: python -m tests.ports --python TENSORFLOW_PYTHON

That Python needs Keras, TensorFlow and tf2onnx, to save and export the models. This one needs `transformers`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import transformers

import sash

SAVE = """
import keras
for name in ("MobileNetV2", "InceptionV3", "EfficientNetB0"):
    model = getattr(keras.applications, name)(weights=None)
    model(keras.ops.zeros((1, *model.input_shape[1:])))
    model.save(f"{name}.keras")
    model.export(f"{name}.onnx", format="onnx", verbose=False)
"""
STRIDED = ["Conv1", *(f"block_{number}_depthwise" for number in (1, 3, 6, 13))]


def port(*, tf_padding):
    return transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(tf_padding=tf_padding))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.ports", description=__doc__)
    parser.add_argument("--python", required=True)
    python, failures = Path(parser.parse_args().python).absolute(), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([python, "-c", SAVE], cwd=folder, check=True, capture_output=True)
        cases = [
            ("MobileNetV2", "tf_padding=True", port(tf_padding=True), []),
            ("MobileNetV2", "tf_padding=False", port(tf_padding=False), STRIDED),
            *((own, "its export", folder / f"{own}.onnx", []) for own in ("InceptionV3", "EfficientNetB0")),
        ]
        for model, label, second, expected in cases:
            start = time.perf_counter()
            result = sash.compare(folder / f"{model}.keras", second)
            differing = [pair.first.name for pair in result.pairs if not pair.agree]
            is_right = differing == expected and not result.only_in_first + result.only_in_second
            failures += not is_right
            print(f"{model} against {label}, {time.perf_counter() - start:.1f} s: {str(result).splitlines()[0]}")
            print(result if not is_right else "", end="")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
