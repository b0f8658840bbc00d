"""`check` and `fix`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from sash.errors import SashError
from sash.onnx.departures import INFERENCE, MISLED, VERSIONS, departures_at
from sash.onnx.findings import Finding, findings_of
from sash.onnx.graphs import Names, splice
from sash.onnx.inlining import inline_window_functions
from sash.onnx.respelling import respelled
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


def check(model: Model, *, runtimes: Iterable[str] | None = None) -> list[Finding]:
    """How runtimes get the model's pooling and convolution nodes wrong. It needs no runtime, and no weights.

    `runtimes` names those to heed, of "onnxruntime", "openvino", "onnx.reference" and "shape inference".
    """
    heeded = _heeded(runtimes)
    source = open_model(model)
    calls = inline_window_functions(source.model)
    return list(findings_of(Survey(source.model, source.read), heeded, calls))


def fix(model: Model, output: PathLike | None = None, *, runtimes: Iterable[str] | None = None) -> Fixed:
    """Rewrite what `check` finds, in a copy of the model, and write that to `output` if it is given."""
    heeded, source = _heeded(runtimes), open_model(model)
    if output is not None:
        require_spared(source, Path(output))
    calls = inline_window_functions(source.model)
    survey = Survey(source.model, source.read)
    found = remaining = list(findings_of(survey, heeded, calls))
    # A rewrite can hide a size from inference, and a later node must then be right for every size.
    for _ in range(len(survey.windows) + 3):
        if not remaining or not (_mend(survey, heeded) or calls):
            break
        survey, calls = Survey(source.model, source.read), []
        remaining = list(findings_of(survey, heeded))
    if output is not None:
        save(source, Path(output))
    return Fixed(source.model, [finding for finding in found if finding not in remaining], remaining)


def _heeded(runtimes: Iterable[str] | None) -> frozenset[str]:
    names = [*VERSIONS] if runtimes is None else [runtimes] if isinstance(runtimes, str) else runtimes
    if not isinstance(names, Iterable) or not (names := [*names]) or any(name not in [*VERSIONS] for name in names):
        raise SashError(f"runtimes={runtimes!r:.80} is not a list of runtimes. Pass some of {[*VERSIONS]}.")
    return frozenset(names)


def _mend(survey: Survey, runtimes: frozenset[str]) -> bool:
    """Returns whether the model changed."""
    names, rewrites = Names(survey.model), []
    misleading = {id(window) for window in survey.misleading()} if MISLED.runtime in runtimes else set()
    for window in survey.windows:
        try:
            is_wrong = departures_at(window.site, runtimes) or id(window) in misleading
            nodes = rewrite(window.site, window.node, names.fresh, runtimes | {INFERENCE}) if is_wrong else None
        except SashError:  # A node with no meaning has no other form, unless it is only misspelt.
            nodes = respelled(window.site, names)
        if nodes:
            rewrites.append((window, nodes))
    if not rewrites and not any(annotation.stale for annotation in survey.annotations):
        return False
    survey.correct_annotations(measuring=any(node.op_type == "Shape" for _, nodes in rewrites for node in nodes))
    for window, nodes in reversed(rewrites):
        splice(window.graph, window.place, nodes)
    return True
