"""What `check` reports."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from sash.errors import SashError
from sash.geometry.sizes import Sizes
from sash.onnx.departures import FUNCTION, INFERENCE, MISLED, ORT, VERSIONS, Departure, departures_at
from sash.onnx.graphs import label
from sash.onnx.sites import GLOBAL_POOLS, Dims, Unjudged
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


def findings_of(survey: Survey, runtimes: Collection[str], calls: Sequence[tuple[str, str]] = ()) -> Iterator[Finding]:
    for node, function in calls if FUNCTION.runtime in runtimes else ():
        yield _finding(node, function, "", FUNCTION, ())
    misleading = {id(window) for window in survey.misleading()} if MISLED.runtime in runtimes else set()
    for window in survey.windows:
        site, place = window.site, (label(window.node), window.node.op_type, window.within)
        try:
            found = departures_at(site, runtimes)
            if not site.kernel and site.op not in GLOBAL_POOLS and (site.same or site.requested):
                raise Unjudged("Its padding depends on its kernel, which the model does not reveal. Set kernel_shape.")
        except Unjudged as error:
            yield _unjudged(*place, str(error))
            continue
        except SashError as error:
            yield Finding(*place, "specification", f"opset {site.opset}", "invalid", str(error))
            continue
        if id(window) in misleading:
            found.insert(0, (MISLED, departures_at(site, [INFERENCE])[0][1]))
        yield from (_finding(*place, row, sizes) for row, sizes in found)
    for other, within in survey.others:
        name = f"{other.domain}.{other.op_type}".lstrip(".")
        yield _unjudged(
            label(other), other.op_type, within, f"It does not know where the runtimes put {name}'s windows."
        )
    stale = {(each.value.name, each.within): each for each in survey.annotations if each.stale}
    for (name, within), each in stale.items() if ORT in runtimes or INFERENCE in runtimes else ():
        cause = f"Its annotation says {_text(each.written)}, but its shape is {_text(each.true)}."
        yield Finding(name, "value", within, INFERENCE, VERSIONS[INFERENCE], "stale-annotation", cause)


def _unjudged(node: str, op_type: str, within: str, cause: str) -> Finding:
    return Finding(node, op_type, within, "sash", version("sash"), "not-judged", f"This node was not judged. {cause}")


def _finding(node: str, op_type: str, within: str, row: Departure, sizes: tuple[Sizes, ...]) -> Finding:
    return Finding(node, op_type, within, row.runtime, VERSIONS[row.runtime], row.name, row.description, sizes)


def _text(dims: Dims | None) -> str:
    return "x".join("?" if size is None else str(size) for size in dims or ()) or "a scalar"
