"""Whole models: what `check` says of them, and that once fixed they are right in every runtime."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx
import pytest
from onnx import helper, inliner, numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from sash import SashError
from sash.onnx import backend, check, fix, rewriting
from sash.onnx.nodes import WINDOW_OPS, operation_of
from sash.reference import evaluate
from tests.onnx.cases import Case, agrees, numbers
from tests.onnx.runtimes import RUNTIMES, runtimes  # noqa: F401

MODELS = Path(__file__).parent / "models"
DROPS = "MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>"  # 5 cells give 3, not 4


class BySash(OpRun):
    op_domain: ClassVar = ""

    def _run(self, *inputs, **attributes):
        result = evaluate(operation_of(self.onnx_node), *inputs)
        return result if isinstance(result, tuple) else (result,)


def right_answer(model, feed):
    flat = inliner.inline_local_functions(model)
    results = ReferenceEvaluator(flat, new_ops=[type(op, (BySash,), {}) for op in WINDOW_OPS]).run(None, feed)
    return [np.asarray(result) for result in results]


def parsed(text, opset=17):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def summary(findings):
    return {(finding.node, finding.runtime, finding.departure) for finding in findings}


def shape_of(value):
    return [dim.dim_value or dim.dim_param or None for dim in value.type.tensor_type.shape.dim]


@pytest.fixture
def fixes(runtimes):  # noqa: F811
    def verify(model, *feeds, like=None):
        before, fixed = model.SerializeToString(), fix(model)
        assert model.SerializeToString() == before
        assert fixed.mended == check(model) != [] == fixed.remaining == check(fixed.model)
        assert fix(fixed.model).model == fixed.model
        assert fixed.model.opset_import == model.opset_import
        onnx.checker.check_model(fixed.model, full_check=True)
        for runtime in RUNTIMES:
            for feed, outputs in zip(feeds, runtimes.run(runtime, fixed.model, feeds), strict=True):
                assert agrees(outputs, right_answer(like or model, feed)), (runtime, outputs)
        return fixed.model

    return verify


def xs(*shapes, **others):
    return [{"x": numbers(shape) / 8, **others} for shape in shapes]


EXPECTED = {
    "ceil_classifier": (
        xs((1, 3, 7, 7)),
        {"/f/f.1/MaxPool": ["onnxruntime", "openvino", "shape inference"]},
    ),
    "inception_symbolic": (
        xs((1, 3, 32, 32), (1, 3, 45, 38), (1, 3, 39, 51)),
        {"node_max_pool2d_1": ["onnx.reference"]},
    ),
    "if_branches": (
        xs((1, 3, 7, 8), use_max=np.array(True)) + xs((3, 3, 7, 8), use_max=np.array(False)),
        {"else_pool": ["openvino", "onnx.reference"], "then_pool": ["openvino", "shape inference"]},
    ),
    "same_autoencoder": (
        xs((1, 3, 12, 10)),
        {"atrous": ["onnxruntime"], "pool": ["onnxruntime"], "up": ["shape inference"]},
    ),
    "local_function": (
        xs((1, 3, 12, 14)),
        {
            "down1": ["openvino"],
            "down2": ["openvino"],
            "down1/pool": ["openvino", "onnx.reference"],
            "down2/pool": ["shape inference"],
        },
    ),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_the_sample_models(name, fixes):
    (feeds, expected), model = EXPECTED[name], onnx.load(MODELS / f"{name}.onnx")
    found = {}
    for finding in check(model):
        found.setdefault(finding.node, []).append(finding.runtime)
    assert found == expected
    fixes(model, *feeds)


@pytest.mark.parametrize(
    ("name", "runtime", "departure"),
    [("ceil_classifier", "onnxruntime", "misled"), ("local_function", "openvino", "local-function")],
)
def test_refusals_of_a_whole_model(runtimes, name, runtime, departure):  # noqa: F811
    path = MODELS / f"{name}.onnx"
    assert (runtime, departure) in {(finding.runtime, finding.departure) for finding in check(path)}
    assert isinstance(runtimes.run(runtime, path, EXPECTED[name][0])[0], str)


def test_bfloat16(runtimes, fixes):  # noqa: F811
    text = """g (float[1, 2, 6] x) => (float[1, 2, 3] y) {
        a = Cast <to = %d> (x)  b = MaxPool <kernel_shape = [2], strides = [2]> (a)  y = Cast <to = 1> (b) }"""
    model = parsed(text % onnx.TensorProto.BFLOAT16, 22)
    assert summary(check(model)) == {("b", "onnxruntime", "bfloat16")}
    assert "NOT_IMPLEMENTED" in runtimes.run("onnxruntime", model, xs((1, 2, 6)))[0]
    fixes(model, *xs((1, 2, 6)))


def test_the_sizes_affected():
    (finding,) = check(parsed(f"g (float[1, 1, n] x) => (float[1, 1, m] y) {{ y = {DROPS} (x) }}"))
    assert (finding.runtime, finding.version) == ("openvino", "2026.5")
    assert finding.affected == "axis 2 at odd sizes"
    assert check(parsed(f"g (float[1, 1, 6] x) => (float[1, 1, 4] y) {{ y = {DROPS} (x) }}")) == []


def test_a_chain_is_judged_by_its_true_sizes(fixes):
    """Inference takes 5 to 4, 3 and 3, and would spare the second pool. In truth they are 3, 2 and 2."""
    model = parsed(f"""g (float[1, 2, 5] x) => (float[1, 2, 3] y) {{
        a = {DROPS} (x)  r = Relu (a)  b = {DROPS} (r)  y = {DROPS} (b) }}""")
    model = onnx.shape_inference.infer_shapes(model)
    assert {finding.node for finding in check(model) if finding.departure == "kept-window"} == {"a", "b"}
    fixed = fixes(model, *xs((1, 2, 5)))
    assert [shape_of(value)[2] for value in (*fixed.graph.value_info, *fixed.graph.output)] == [3, 3, 2, 2]
    assert fixed.graph.node[-1] == model.graph.node[-1]


def test_a_stale_annotation_alone(fixes):
    model = parsed("g (float[1, 2, 6] x) => (float[1, 2, 9] y) { y = MaxPool <kernel_shape = [2]> (x) }")
    assert summary(check(model)) == {("y", "shape inference", "stale-annotation")}
    assert shape_of(fixes(model, *xs((1, 2, 6))).graph.output[0]) == [1, 2, 5]


def test_annotations_from_before_the_input_was_made_symbolic(fixes):
    model = parsed("""g (float[1, 2, n] x) => (float[1, 2, m] y) <float[1, 2, 8] a> {
        a = Relu (x)
        y = MaxPool <kernel_shape = [3], strides = [2], dilations = [2], auto_pad = "SAME_LOWER"> (a) }""")
    fixes(model, *xs((1, 2, 8), (1, 2, 9), (1, 2, 2)))


def test_an_annotation_gives_the_size_behind_an_unknown_operator():
    text = "g (float[1, 2, 9] x) => (float[1, 2, m] y) <float[1, 2, %d] a> { a = local.Odd (x)  y = %s (a) }"
    assert check(parsed(text % (6, DROPS))) == []
    assert check(parsed(text % (5, DROPS))) != []
    assert fix(parsed(text % (5, DROPS))).remaining == []


def test_a_loop_whose_carried_value_shrinks(fixes):
    model = parsed(f"""g (float[1, 2, 9] x) => (float[1, 2, m] y) <int64 trips = {{3}}, bool yes = {{1}}> {{
        y = Loop (trips, yes, x) <body = b (int64 i, bool go, float[1, 2, ?] v) => (bool on, float[1, 2, ?] w) {{
            on = Identity (go)  w = {DROPS} (v) }}> }}""")
    assert {finding.within for finding in check(model)} == {"y.body"}
    fixes(model, *xs((1, 2, 9)))


def test_a_scan_with_stale_annotations(fixes):
    model = parsed(f"""g (float[3, 1, 2, 5] x) => (float[3, 1, 2, 4] y) {{
        y = Scan (x) <num_scan_inputs = 1,
            body = b (float[1, 2, 5] v) => (float[1, 2, 4] w) {{ w = {DROPS} (v) }}> }}""")
    assert shape_of(fixes(model, *xs((3, 1, 2, 5))).graph.output[0]) == [3, 1, 2, 3]


FUNCTIONS = """
<domain: "local", opset_import: ["": 17]>
Outer <size> (v, flag) => (w) {
    a = local.Inner <kernel: ints = @size> (v)
    w = If (flag) <then_branch = t () => (float[?, ?, ?] p) { p = local.Inner <kernel = [3]> (a) },
                   else_branch = e () => (float[?, ?, ?] q) { q = local.Inner <kernel: ints = @size> (a) }>
}
<domain: "local", opset_import: ["": 17]>
Inner <kernel, absent, sides: ints = [1, 1]> (v) => (w) {
    w = MaxPool <kernel_shape: ints = @kernel, pads: ints = @sides, dilations: ints = @absent, strides = [2],
                 ceil_mode = 1> (v)
}"""


def test_nested_functions_with_defaults_and_subgraphs(fixes):
    main = "g (float[1, 2, n] x, bool c) => (float[1, 2, m] y) { y = local.Outer <size = [2]> (x, c) }"
    model = parsed(main + FUNCTIONS.replace('["": 17]', '["": 17, "local": 1]'))
    spelled = parsed(main + FUNCTIONS.replace("pads: ints = @sides", "pads = [1, 1]"))
    feeds = xs((1, 2, 9), (1, 2, 6), c=np.array(True)) + xs((1, 2, 9), c=np.array(False))
    assert not fixes(model, *feeds, like=spelled).functions
    for feed in feeds:
        assert agrees(list(backend.run_model(model, feed)), right_answer(spelled, feed))


def test_functions_without_windows_stay():
    model = parsed(f"""g (float[1, 2, 5] x) => (float[1, 2, 3] y) {{ a = local.Calm (x)  y = {DROPS} (a) }}
        <domain: "local", opset_import: ["": 17]> Calm (v) => (w) {{ w = Relu (v) }}""")
    fixed = fix(model)
    assert (fixed.model.functions, fixed.model.graph.node[0]) == (model.functions, model.graph.node[0])
    assert fixed.mended[0].affected == "axis 2 at size 5"


@pytest.mark.parametrize("use", [check, backend.prepare])
def test_a_function_that_calls_itself(use):
    with pytest.raises(SashError, match="Again calls itself"):
        use(
            parsed("""g (float[1] x) => (float[1] y) { y = local.Again (x) }
            <domain: "local", opset_import: ["local": 1]> Again (v) => (w) { w = local.Again (v) }""")
        )


def test_new_names_collide_with_none_and_the_rest_stays(fixes):
    model = parsed("""g (float[1, 2, 4] x) => (float[1, 2, 3] y) {
        ["p/Pad"] "p/Pad" = Neg (x)  "p/Constant" = Abs ("p/Pad")  "p/values" = Neg ("p/Constant")
        [p] y = AveragePool <kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1, count_include_pad = 1>
            ("p/values") }""")
    model.doc_string, model.producer_name, model.graph.node[3].doc_string = "notes", "someone", "the pool"
    helper.set_model_props(model, {"licence": "MIT"})
    fixed = fixes(model, *xs((1, 2, 4)))
    assert fixed.graph.node[:3] == model.graph.node[:3]
    assert (fixed.graph.node[-1].name, fixed.graph.node[-1].doc_string) == ("p", "the pool")
    assert len({node.name for node in fixed.graph.node if node.name}) == len(fixed.graph.node) - 2
    for each in (fixed, model):
        each.graph.ClearField("node")
    assert fixed == model


def test_a_fix_that_hides_a_size_is_followed_through(fixes):
    """The first fix slices by a computed amount, after which nothing shows that the second pool meets 4 columns."""
    model = parsed("""g (float[1, 2, n, 4] x) => (float[1, 2, m, 3] y) {
        a = MaxPool <kernel_shape = [3, 1], strides = [2, 1], auto_pad = "SAME_LOWER"> (x)
        y = MaxPool <kernel_shape = [1, 2], strides = [1, 2], pads = [0, 1, 0, 1], ceil_mode = 1> (a) }""")
    fixes(model, *xs((1, 2, 5, 4), (1, 2, 6, 4)))


def test_unpooling_to_the_shape_that_was_pooled(fixes):
    model = parsed("""g (float[1, 2, 5] x) => (float[1, 2, 5] y) {
        v, i = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x)  s = Shape (x)
        y = MaxUnpool <kernel_shape = [2], strides = [2]> (v, i, s) }""")
    assert ("y", "onnxruntime", "small-unpool") in summary(check(model))
    fixes(model, *xs((1, 2, 5)))


@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape = [9]",
        "kernel_shape = [2, 2]",
        'kernel_shape = [2], auto_pad = "VALID", pads = [1, 1]',
        'kernel_shape = [2], auto_pad = "same"',
        "kernel_shape = [2], strides = [0]",
        "kernel_shape = 2",
        "strides = [2]",
    ],
)
def test_a_node_with_no_meaning_is_reported_and_left(attributes):
    model = parsed(
        f"""g (float[1, 2, 5] x) => (float[?, ?, ?] y, float[1, 2, 3] z) {{
        y = MaxPool <{attributes}> (x)  z = {DROPS} (x) }}"""
    )
    fixed = fix(model)
    assert summary(fixed.remaining) == {("y", "specification", "invalid")}
    assert {finding.node for finding in fixed.mended} == {"z"}
    assert fixed.model.graph.node[0] == model.graph.node[0]


def test_a_wrong_rewrite_is_caught(monkeypatch):
    def shifted(draft):
        return draft.window(draft.site.node.input[0], pads=[0, 1])

    monkeypatch.setitem(rewriting.FORMS, "MaxPool", [shifted])
    model = parsed(f"g (float[1, 2, 5] x) => (float[1, 2, 3] y) {{ y = {DROPS} (x) }}")
    fixed = fix(model)
    assert (fixed.model, fixed.remaining) == (model, check(model))


def test_a_large_layer_keeps_its_weights():
    attributes = {"auto_pad": "SAME_UPPER", "dilations": [2, 2], "strides": [2, 2]}
    model = Case("Conv", (1, 64, 4001, 4000), attributes, weight=(64, 64, 3, 3)).model
    fixed = fix(model).model
    assert helper.get_node_attr_value(fixed.graph.node[0], "pads") == [2, 1, 2, 2]
    assert np.array_equal(*(numpy_helper.to_array(each.graph.initializer[0]) for each in (model, fixed)))
