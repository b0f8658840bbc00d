"""Ask a real framework for its answers again, and compare them with the stored arrays."""

import argparse
import importlib
import sys
from collections import defaultdict

import numpy as np

from ..cases import Case, make_array, read_cases, update_arrays
from ..comparison import assert_matches

DIALECTS = ("torch", "onnx", "tensorflow", "keras", "jax", "flax", "mxnet", "paddle")

# These answers follow the specification where the framework does not, so they are neither compared nor overwritten.
FROM_SPECIFICATION = {
    "reported-onnx-max-valid-ceil": "ONNX Runtime applies ceil_mode under VALID",
    "reported-onnx-conv-same-dilated": "ONNX Runtime refuses SAME padding with a dilation",
    "reported-onnx-avg-pad-as-wide-as-kernel": "ONNX Runtime refuses padding as wide as the kernel",
    "jax-1-058": "XLA reads the next row in place of the padding, where that and a crop cancel out",
}


def record(case: Case, framework) -> dict[str, np.ndarray]:
    """Each framework's `run` returns the outputs, and a gradient or None for each input."""
    outputs, gradients = framework.run(case, make_array(case.grad) if case.grad else None)
    if len(outputs) != case.outputs:
        raise ValueError(f"{len(outputs)} outputs, not {case.outputs}")
    arrays = {f"out{position}": output for position, output in enumerate(outputs)}
    return arrays | {f"grad{position}": array for position, array in enumerate(gradients) if array is not None}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance.record", description=__doc__)
    parser.add_argument("dialect", choices=DIALECTS)
    parser.add_argument("--write", action="store_true", help="store the new answers instead of comparing")
    options = parser.parse_args()
    framework = importlib.import_module(f"{__package__}.{options.dialect}")

    # Invalid calls have no arrays, and some of them crash the framework.
    cases = [case for case in read_cases() if case.dialect == options.dialect and not case.error]
    recorded = defaultdict(dict)
    skipped = failed = 0
    for case in cases:
        if case.id in FROM_SPECIFICATION:
            skipped += 1
            print(f"{case.id}: skipped, as {FROM_SPECIFICATION[case.id]}")
            continue
        try:
            arrays = record(case, framework)
            if not options.write:
                for name, array in arrays.items():
                    assert_matches(case, name, array)
        except Exception as error:  # each framework has its own exceptions, and one case must not hide the rest
            failed += 1
            print(f"{case.id} {case.op} {case.args}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")
        else:
            recorded[case.set_name] |= {f"{case.id}.{name}": array for name, array in arrays.items()}
    if options.write:
        for set_name, arrays in recorded.items():
            update_arrays(set_name, arrays)
    print(
        f"{'wrote' if options.write else 'reproduced'} {len(cases) - skipped - failed} of {len(cases)} cases "
        f"({sum(map(len, recorded.values()))} arrays); {skipped} skipped, {failed} failed"
    )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
