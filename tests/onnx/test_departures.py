"""Each row of the table of departures is so in the real runtime, and so is the table as a whole."""

import re
from dataclasses import replace
from importlib.metadata import version

import pytest

from sash.geometry.sizes import repeating
from sash.onnx import check
from sash.onnx.departures import DEPARTURES, FUNCTION, INFERENCE, MISLED, OPENVINO, ORT, REFERENCE, VERSIONS
from tests import ROOT
from tests.onnx import sweep
from tests.onnx.cases import Case
from tests.onnx.runtimes import runtimes  # noqa: F401
from tests.onnx.test_exported import QUANTISED


def pool(op, sizes, kernel, stride=1, *, opset=22, dtype="float32", indices=False, symbolic=(), **attributes):
    attributes |= {"kernel_shape": [kernel] * len(sizes), "strides": [stride] * len(sizes)}
    return Case(op, (2, 2, *sizes), attributes, opset, dtype, indices, symbolic=symbolic)


def conv(op, size, kernel, stride=1, **attributes):
    return Case(op, (2, 2, size), {"strides": [stride], **attributes}, weight=(2, 2, kernel))


UPPER, LOWER = {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}
OVERHANG = pool("AveragePool", [4], 3, 2, pads=[1, 1], ceil_mode=1, count_include_pad=1)
DROPPED = pool("MaxPool", [5], 2, 2, pads=[1, 1], ceil_mode=1, opset=17)
VALID_CEIL = pool("MaxPool", [5], 2, 2, auto_pad="VALID", ceil_mode=1)
SMALL_UNPOOL = replace(pool("MaxUnpool", [2], 2, 2), unpooled=(2, 2, 3))
OUTPUT_PADDING = conv("ConvTranspose", 2, 2, dilations=[3], output_padding=[2])
PROOFS = {
    (ORT, "large-pads"): pool("AveragePool", [3], 2, pads=[2, 0], count_include_pad=1),
    (ORT, "dilated-same-pool"): pool("MaxPool", [4], 2, dilations=[2], **UPPER),
    (ORT, "dilated-same-conv"): conv("Conv", 4, 2, dilations=[2], **UPPER),
    (ORT, "negative-same-pool"): pool("AveragePool", [6], 1, 3, **UPPER),
    (ORT, "negative-same-conv"): conv("Conv", 8, 1, 4, **UPPER),
    (ORT, "valid-ceil"): VALID_CEIL,
    (ORT, "output-padding"): OUTPUT_PADDING,
    (ORT, "short-same"): conv("ConvTranspose", 2, 1, 2, **UPPER),
    (ORT, "long-output"): conv("ConvTranspose", 2, 3, 2, output_shape=[7]),
    (ORT, "small-unpool"): SMALL_UNPOOL,
    (ORT, "float64"): replace(conv("Conv", 5, 2, 2), dtype="float64"),
    (ORT, "global-lp"): Case("GlobalLpPool", (2, 2, 3)),
    (ORT, "stray-pads"): conv("Conv", 4, 2, auto_pad="VALID", pads=[0, 0]),
    (OPENVINO, "kept-window"): DROPPED,
    (OPENVINO, "auto-pad-ceil"): VALID_CEIL,
    (OPENVINO, "counted-overhang"): OVERHANG,
    (OPENVINO, "scaled-overhang"): pool("LpPool", [3], 2, 2, p=1, ceil_mode=1),
    (OPENVINO, "wide-window"): pool("MaxPool", [3], 4, 2, ceil_mode=1),
    (OPENVINO, "large-pads"): pool("AveragePool", [3], 2, pads=[2, 0]),
    (OPENVINO, "storage-order"): pool("MaxPool", [4, 6], 2, 2, storage_order=1, indices=True),
    (OPENVINO, "symbolic-same-indices"): pool("MaxPool", [7], 3, 2, indices=True, symbolic=(2,), **UPPER),
    (OPENVINO, "lowest-integer"): pool("MaxPool", [99], 1, 2, dtype="uint8", indices=True),
    (OPENVINO, "one-channel-pads"): Case("Conv", (1, 1, 5, 6), {"pads": [0, 4, 0, 4]}, weight=(1, 1, 3, 3)),
    (OPENVINO, "transposed-same"): replace(conv("ConvTranspose", 4, 3, 2, **UPPER), symbolic=(0,)),
    (OPENVINO, "one-tap-same"): conv("ConvTranspose", 5, 1, dilations=[2], output_padding=[1], **LOWER),
    (OPENVINO, "output-shape"): conv("ConvTranspose", 2, 3, 2, output_shape=[4], **UPPER),
    (OPENVINO, "small-unpool"): SMALL_UNPOOL,
    (OPENVINO, "global-lp"): Case("GlobalLpPool", (2, 2, 3), opset=17, symbolic=(0,)),
    (REFERENCE, "auto-pad-ceil"): pool("AveragePool", [4], 2, 2, auto_pad="VALID", ceil_mode=1),
    (REFERENCE, "negative-same"): pool("AveragePool", [6], 1, 3, **UPPER),
    (REFERENCE, "split-overhang"): pool("AveragePool", [5], 4, 3, ceil_mode=1),
    (REFERENCE, "counted-overhang"): OVERHANG,
    (REFERENCE, "strided-same"): pool("MaxPool", [5], 2, 2, **LOWER),
    (REFERENCE, "stride-1-pads"): pool("MaxPool", [5, 5], 3, pads=[1] * 4, ceil_mode=1),
    (REFERENCE, "stride-1-indices"): pool("MaxPool", [3, 4], 2, indices=True),
    (REFERENCE, "stride-1-int8"): pool("MaxPool", [5, 5], 2, dtype="int8"),
    (REFERENCE, "empty-window"): pool("MaxPool", [5], 2, 2, pads=[2, 0], dtype="int8"),
    (REFERENCE, "groups"): Case("ConvTranspose", (1, 4, 3), {"group": 2}, weight=(4, 3, 2), bias=True),
    (REFERENCE, "output-shape"): conv("ConvTranspose", 2, 3, 2, output_shape=[4]),
    (REFERENCE, "output-padding"): OUTPUT_PADDING,
    (INFERENCE, "kept-window"): DROPPED,
    (INFERENCE, "auto-pad-ceil"): VALID_CEIL,
    (INFERENCE, "stray-pads"): conv("Conv", 4, 3, pads=[0, 0], **UPPER),
    (INFERENCE, "transposed-same"): conv("ConvTranspose", 2, 3, 2, output_padding=[1], **UPPER),
    (INFERENCE, "small-output"): conv("ConvTranspose", 4, 3, output_shape=[3]),
}


@pytest.mark.parametrize(("runtime", "name"), PROOFS)
def test_a_row_is_true_and_can_be_fixed(runtimes, runtime, name):  # noqa: F811
    case = PROOFS[runtime, name]
    samples = [case.sample()]
    assert [finding.departure for finding in check(case.model) if finding.runtime == runtime] == [name]
    assert sweep.outcomes(runtimes, runtime, case.model, samples) == [not sweep.occurs_here(sweep.ROWS[runtime, name])]
    assert not list(sweep.faults_of_fix(runtimes, case, samples))


def test_every_row_has_a_proof():
    with_whole_models = {(row.runtime, row.name) for row in (FUNCTION, MISLED)} | {(ORT, "bfloat16")}
    with_whole_models |= {(runtime, name) for runtime, name, _ in QUANTISED if name.startswith("quantised")}
    assert sorted([*PROOFS, *with_whole_models]) == sorted((row.runtime, row.name) for row in DEPARTURES)


# The later seeds found forms that OpenVINO hangs on, refuses, or simplifies wrongly.
@pytest.mark.parametrize("seed", [*range(30), 10048, 10084, 10169, 21156])
def test_random_nodes(runtimes, seed):  # noqa: F811
    case, faults = sweep.faults(runtimes, seed)
    assert not faults, case


def test_the_versions_are_those_that_ran():
    for runtime, package in {ORT: ORT, OPENVINO: OPENVINO, REFERENCE: "onnx", INFERENCE: "onnx"}.items():
        assert version(package).startswith(VERSIONS[runtime] + ".")


def test_the_manual_lists_the_table():
    page = (ROOT / "docs/onnx.md").read_text()
    listed = re.findall(r"^\| (.+ [\d.]+) \| `([\w-]+)` \| (.*) \| (.*) \|$", page, re.MULTILINE)
    rows = [
        (f"{row.runtime} {VERSIONS[row.runtime]}", row.name, ", ".join(row.ops) or "Any", row.description)
        for row in DEPARTURES
    ]
    assert listed == rows


@pytest.mark.parametrize(
    ("holds", "text"),
    [
        (lambda size: True, "every size from 2"),
        (lambda size: size % 2, "odd sizes from 3"),
        (lambda size: size < 5, "sizes 2 to 4"),
        (
            lambda size: size == 2 or (size > 6 and size % 4 != 1),
            "size 2, and sizes that leave 0, 2 or 3 when divided by 4, from 7",
        ),
    ],
)
def test_sizes_are_summed_up(holds, text):
    sizes = repeating({size: bool(holds(size)) for size in range(2, 20)}, 4, axis=2)
    assert str(sizes) == f"axis 2 at {text}"
    assert all((size in sizes) == bool(holds(size)) for size in range(2, 100))
