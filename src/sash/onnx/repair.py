"""`check` and `fix`."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from sash.errors import SashError
from sash.onnx.departures import departures_at
from sash.onnx.findings import Finding, findings_of
from sash.onnx.graphs import Names, splice
from sash.onnx.inlining import inline_window_functions
from sash.onnx.rewriting import rewrite
from sash.onnx.saving import require_spared, save
from sash.onnx.sources import Model, open_model
from sash.onnx.survey import Survey

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Fixed:
    model: ModelProto
    mended: list[Finding]
    remaining: list[Finding]  # what `check` says of the fixed model


def check(model: Model) -> list[Finding]:
    """How runtimes get the model's pooling and convolution nodes wrong. It needs no runtime, and no weights."""
    source = open_model(model)
    calls = inline_window_functions(source.model)
    return list(findings_of(Survey(source.model, source.read), calls))


def fix(model: Model, output: PathLike | None = None) -> Fixed:
    """Rewrite what `check` finds, in a copy of the model, and write that to `output` if it is given."""
    source = open_model(model)
    if output is not None:
        require_spared(source, Path(output))
    calls = inline_window_functions(source.model)
    survey = Survey(source.model, source.read)
    found = remaining = list(findings_of(survey, calls))
    # A rewrite can hide a size from inference, and a later node must then be right for every size.
    for _ in range(len(survey.windows) + 2):
        if not remaining or not (_mend(survey) or calls):
            break
        survey, calls = Survey(source.model, source.read), []
        remaining = list(findings_of(survey))
    if output is not None:
        save(source, Path(output))
    return Fixed(source.model, [finding for finding in found if finding not in remaining], remaining)


def _mend(survey: Survey) -> bool:
    """Returns whether the model changed."""
    names, rewrites = Names(survey.model), []
    for window in survey.windows:
        with suppress(SashError):  # a node with no meaning has no other form
            if departures_at(window.site) and (nodes := rewrite(window.site, names)):
                rewrites.append((window, nodes))
    if not rewrites and not any(annotation.stale for annotation in survey.annotations):
        return False
    survey.correct_annotations(measuring=any(node.op_type == "Shape" for _, nodes in rewrites for node in nodes))
    for window, nodes in reversed(rewrites):
        splice(window.graph, window.place, nodes)
    return True
