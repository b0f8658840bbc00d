"""What `check` reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sash.errors import SashError
from sash.onnx.departures import FUNCTION, INFERENCE, MISLED, VERSIONS, Departure, departures_at
from sash.onnx.graphs import label
from sash.onnx.sites import Dims
from sash.onnx.sizes import Sizes
from sash.onnx.survey import Survey


@dataclass(frozen=True, slots=True)
class Finding:
    """One way in which one runtime gets one node wrong, or refuses it."""

    node: str
    op_type: str
    within: str  # the subgraphs that lead to the node; empty in the main graph
    runtime: str
    version: str
    departure: str
    cause: str
    sizes: tuple[Sizes, ...] = ()  # of the node's input: any one of them suffices. Empty: every size.

    @property
    def place(self) -> str:
        return f"{self.op_type} {self.node!r}" + f" in {self.within!r}" * bool(self.within)

    @property
    def affected(self) -> str:
        return ", or ".join(map(str, self.sizes)) or "every size"

    def __str__(self) -> str:
        return f"{self.place}: {self.runtime} {self.version}: {self.cause} Affects {self.affected}."


def findings_of(survey: Survey, calls: Sequence[tuple[str, str]] = ()) -> Iterator[Finding]:
    for node, function in calls:
        yield _finding(node, function, "", FUNCTION, ())
    misleading = {id(window) for window in survey.misleading()}
    for window in survey.windows:
        place = label(window.site.node), window.site.op, window.within
        try:
            found = departures_at(window.site)
        except SashError as error:
            yield Finding(*place, "specification", f"opset {window.site.opset}", "invalid", str(error))
            continue
        if id(window) in misleading:
            found.insert(0, (MISLED, next(sizes for row, sizes in found if row.runtime == INFERENCE)))
        yield from (_finding(*place, row, sizes) for row, sizes in found)
    stale = {(each.value.name, each.within): each for each in survey.annotations if each.stale}
    for (name, within), each in stale.items():
        cause = f"Its annotation says {_text(each.written)}, but its shape is {_text(each.true)}."
        yield Finding(name, "value", within, INFERENCE, VERSIONS[INFERENCE], "stale-annotation", cause)


def _finding(node: str, op_type: str, within: str, row: Departure, sizes: tuple[Sizes, ...]) -> Finding:
    return Finding(node, op_type, within, row.runtime, VERSIONS[row.runtime], row.name, row.description, sizes)


def _text(dims: Dims | None) -> str:
    return "x".join("?" if size is None else str(size) for size in dims or ()) or "a scalar"
