"""Choosing the simplest form of a node that no runtime gets wrong, and proving that it means the same."""

from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from math import prod
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, checker, helper, shape_inference

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.onnx import convolution_forms as convolutions
from sash.onnx import pooling_forms as pools
from sash.onnx.departures import REFERENCE, VERSIONS, departures_at
from sash.onnx.drafts import Draft, Inapplicable, NodeDraft
from sash.onnx.graphs import Names, splice
from sash.onnx.nodes import is_integer_convolution, set_attributes
from sash.onnx.operators import Evaluator
from sash.onnx.pooling_forms import Form
from sash.onnx.sites import GLOBAL_POOLS, Dims, Quantisation, Site, Unjudged
from sash.onnx.survey import Survey
from sash.problems import Array

FORMS: dict[str, list[Form]] = {  # the simplest first
    "MaxPool": [pools.explicit, pools.padded_maximum],
    "AveragePool": [pools.explicit, pools.padded_total, pools.rescaled, pools.ratio, pools.sliced_total],
    "LpPool": [pools.explicit, pools.padded_total, pools.sliced_total],
    **{op: [pools.reduction] for op in GLOBAL_POOLS},
    "MaxUnpool": [pools.scatter],
    "Conv": [convolutions.explicit, convolutions.doubled_filter, convolutions.padded_first, convolutions.product],
    "ConvTranspose": [convolutions.explicit_transposed, convolutions.cropped_after, convolutions.transposed_product],
}
MOST_TRIALS = 8  # of a symbolic node
MOST_CELLS = 2**25  # A larger trial is left out.
_EPSILON = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}  # a few roundings


def site_of(draft: Draft, op: str, x: str, shape: Dims, attributes: dict[str, Any], outputs: int = 1) -> Site:
    """A pool as the specification has it, which is not yet part of the draft."""
    node = helper.make_node(op, [x], [draft.fresh(op) for _ in range(outputs)], **attributes)
    return Site(node, draft.opset, draft.dtype, shape)


def is_agreed_as_it_is(site: Site) -> bool:
    """Ceil mode never is: OpenVINO fails on it where a symbolic size turns out smaller than one window."""
    try:
        return not site.ceil and not departures_at(site)
    except Unjudged:
        return False


def add_window(draft: Draft, site: Site) -> list[str]:
    """Add the node, in another form if a runtime would get it wrong and there is one. This gives its results."""
    draft.nodes += _in_agreed_form(site, draft.fresh)
    return [*site.node.output]


def use_agreed_forms(model: ModelProto) -> None:
    """Do the same for each window node of a model that sash has written."""
    names = Names(model)
    for window in reversed(Survey(model).windows):
        splice(window.graph, window.place, _in_agreed_form(window.site, names.fresh))


def _in_agreed_form(site: Site, fresh: Callable[[str], str]) -> list[NodeProto]:
    return (None if is_agreed_as_it_is(site) else rewrite(site, site.node, fresh, VERSIONS)) or [site.node]


def rewrite(
    site: Site, node: NodeProto, fresh: Callable[[str], str], runtimes: Collection[str]
) -> list[NodeProto] | None:
    """None where too little is known of the node's inputs, or its opset lacks what a form needs."""
    if not site.kernel and site.op not in GLOBAL_POOLS:
        return None
    # Forms that need the type refuse the real site if it is unknown. The others hold for any.
    typed = replace(site, dtype=site.dtype or "float32")
    for own in FORMS[site.op][: 1 if is_integer_convolution(node) else None]:
        form = partial(_splitting_groups, own) if REFERENCE in runtimes else own
        try:
            if _is_agreed(_model_of(typed, form), site, runtimes) and _is_exact(_probe(typed), form):
                _model_of(site, form, typed.dtype)  # before any name is used up
                draft = NodeDraft(site, fresh)
                nodes = draft.finish(form(draft))
                return [_with_attributes_of(nodes[0], node)] if is_integer_convolution(node) else nodes
        except (Inapplicable, Unjudged):
            continue
    return None


def _splitting_groups(form: Form, draft: NodeDraft) -> list[str]:
    draft.splits_groups = True
    return form(draft)


def _with_attributes_of(model: NodeProto, node: NodeProto) -> NodeProto:
    """An integer convolution can only have its padding spelled out."""
    changed = deepcopy(node)
    del changed.attribute[:]
    changed.attribute.extend(model.attribute)
    return changed


def _model_of(site: Site, form: Form, dtype: str | None = None) -> ModelProto:
    """The rewritten node on its own."""
    node = NodeProto()
    node.CopyFrom(site.node)
    node.input[:] = [name and f"input{place}" for place, name in enumerate(node.input)]
    node.output[:] = [name and f"output{place}" for place, name in enumerate(node.output)]
    numbers = count()
    draft = NodeDraft(replace(site, node=node), lambda wish: f"value{next(numbers)}")
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or site.dtype))
    unknown = (None,) * (site.rank + 2)
    shape = site.shape or unknown
    kinds = [(element, shape), (element, site.weight or (None, None, *site.kernel)), (element, (None,))]
    if site.op == "MaxUnpool":
        kinds[1:] = (TensorProto.INT64, shape), (TensorProto.INT64, (len(shape),))
    results = [(element, unknown), (TensorProto.INT64, unknown)]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, *kind) for name, kind in zip(listed, described, strict=False) if name]
        for listed, described in ((node.input, kinds), (node.output, results))
    )
    graph = helper.make_graph(draft.finish(form(draft)), "rewrite", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", site.opset)])


def _is_agreed(model: ModelProto, site: Site, runtimes: Collection[str]) -> bool:
    def in_place(own: Site) -> Site:
        """It stays quantised as far as it still touches the node's input and output."""
        is_first, is_last = own.node.input[0] == "input0", own.node.output[0] == "output0"
        is_fused, is_shifted = site.quantisation
        quantisation = Quantisation(is_fused and is_first and is_last, is_shifted and is_first)
        return replace(own, quantisation=quantisation, has_lost_sizes=False)

    try:
        checker.check_model(model, full_check=True)
        return not any(departures_at(in_place(window.site), runtimes) for window in Survey(model).windows)
    except (checker.ValidationError, shape_inference.InferenceError, SashError):
        return False


def _probe(site: Site) -> Site:
    """The node with few channels, and with whole strides cut from the middle of each long axis."""
    node = NodeProto()
    node.CopyFrom(site.node)
    sizes, requested = list(site.sizes), list(site.requested or site.unpooled or ())
    for entry, size in enumerate(sizes):
        if size is None:
            continue
        if site.op in GLOBAL_POOLS:
            sizes[entry] = min(size, 5)
            continue
        stride, spare = site.strides[entry], size - site.settled(entry)
        if site.op in ("ConvTranspose", "MaxUnpool"):
            steps = max(0, min(size - 4, (site.axes[entry][0].outputs - 1) // stride - 4))
            sizes[entry] = size - steps
            requested[entry : entry + 1] = [wanted - steps * stride for wanted in requested[entry : entry + 1]]
        else:
            sizes[entry] = size - max(0, spare) // stride * stride
    if site.requested:
        set_attributes(node, output_shape=requested)
    channels, weight = 2, None
    if site.op.startswith("Conv"):
        first, second = (site.weight or (None, None))[:2]
        each = [1, 1] if (first, second) == (1, 1) else [2, 2] if site.square or site.op == "Conv" else [2, 3]
        groups = min(site.group, 3)
        channels, weight = groups * each[0], (groups * each[0], each[1], *site.kernel)
        set_attributes(node, group=groups)
    batch = None if site.shape is None or site.shape[0] is None else 2
    unpooled = site.unpooled and tuple(requested)
    return Site(node, site.opset, site.dtype, (batch, channels, *sizes), weight, unpooled, site.quantisation)


def _trial_shapes(site: Site) -> Iterator[Shape]:
    """The smallest sizes that fit, then a run of larger ones. The axes are out of step with each other."""
    choices = [[each.declared.size for each in axis] for axis in site.axes] or [
        [n] if n else [1, 4] for n in site.sizes
    ]
    for entry, sizes in enumerate(choices):
        if len(sizes) > MOST_TRIALS:
            middle = min(len(sizes), site.settled(entry))
            if site.requested:  # around the size at which cropping begins
                middle = sum(along.surplus < 0 for along in site.axes[entry]) + MOST_TRIALS // 2
            choices[entry] = sizes[:2] + sizes[max(2, middle - MOST_TRIALS + 2) : middle]
    for trial in range(max(map(len, choices))):
        spatial = (sizes[(trial + entry) % len(sizes)] for entry, sizes in enumerate(choices))
        yield (2, (site.shape or ())[1] or 0, *spatial)


def _inputs(site: Site, shape: Shape) -> list[Array]:
    """Small whole numbers, so that maxima tie and sums are exact."""
    random, low = np.random.default_rng(0), 0 if site.dtype == "uint8" else -8
    x = random.integers(low, low + 12, shape).astype(site.dtype)
    if site.op == "MaxUnpool":
        sizes = site.unpooled or site.operation.output_shape(shape, shape)[2:]  # type: ignore[attr-defined]
        indices = random.integers(0, prod(shape[:2]) * prod(sizes), shape)
        return [(indices % 7 + 1).astype(site.dtype), indices, np.array([*shape[:2], *sizes])][
            : 2 + site.has_third_input
        ]
    if site.weight is None:
        return [x]
    weight = random.integers(-2, 3, [size or 0 for size in site.weight]).astype(site.dtype)
    outputs = len(weight) if site.op == "Conv" else weight.shape[1] * site.group
    return [x, weight, random.integers(1, 9, outputs).astype(site.dtype)][: 2 + site.has_third_input]


@np.errstate(all="ignore")
def _is_exact(site: Site, form: Form) -> bool:
    """The oracle runs the form, and sash the node."""
    evaluator, is_tried = Evaluator(_model_of(site, form)), False
    for shape in _trial_shapes(site):
        padded = [size + sum(site.pads[entry :: site.rank]) for entry, size in enumerate(shape[2:])]
        if prod(shape[:2]) * max(prod(padded), prod(site.kernel), prod(site.strides)) > MOST_CELLS:
            continue
        inputs, is_tried = _inputs(site, shape), True
        expected = site.operation(*inputs)  # type: ignore[operator]
        results = evaluator.run(None, {f"input{place}": array for place, array in enumerate(inputs)})
        assert isinstance(results, list)
        rights = expected if isinstance(expected, tuple) else (expected,)
        defined = rights[-1] >= 0 if site.indices else ...  # a window of padding alone has no index
        for result, right in zip(results, rights, strict=True):
            if (result.shape, result.dtype) != (right.shape, right.dtype):
                return False
            result, right = result[defined].astype(np.float64), right[defined].astype(np.float64)
            finite, tolerance = np.isfinite(right), _EPSILON.get(rights[0].dtype.name, 0) * (not site.indices)
            if not np.allclose(result[finite], right[finite], 0, tolerance * np.abs(right[finite]).max(initial=0)):
                return False
    return is_tried
