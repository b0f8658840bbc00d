"""The argument `border` of the plain functions."""

from dataclasses import replace

from sash.dialects._arguments import refusal
from sash.dialects._placing import Rule
from sash.geometry.axes import Axis, over_border
from sash.geometry.borders import Border, Mode

BorderName = str | float | None

_MODES: dict[str, Mode] = {mode: mode for mode in ("reflect", "symmetric", "edge", "wrap")}
_OTHER_NAMES = {
    "mirror": "SciPy's 'mirror' is 'reflect' here, and SciPy's 'reflect' is 'symmetric'. ",
    "nearest": "SciPy's 'nearest' is 'edge' here. ",
    "replicate": "What PyTorch and OpenCV call so is 'edge' here. ",
    "circular": "PyTorch's 'circular' is 'wrap' here. ",
    "constant": "Pass the constant itself, as in border=0. ",
}


def read_border(border: object) -> Border | None:
    if border is None:
        return None
    if isinstance(border, int | float):
        if isinstance(border, int) and not (abs(border) < 2**64 and float(border) == border):
            raise refusal("border", border, "is not exact in float64. Pass a number that is, or pad with np.pad.")
        return Border("constant", float(border))
    if isinstance(border, str) and border in _MODES:
        return Border(_MODES[border])
    hint = _OTHER_NAMES.get(str(border).lower(), "")
    raise refusal("border", border, f"is unknown. {hint}Pass {', '.join(map(repr, _MODES))} or a number.")


def with_border(rule: Rule, border: Border | None, *, chooses_padding: bool) -> Rule:
    """The windows then fall as they would on the array that np.pad gives."""
    if border is None:
        return rule

    def bordered(axis: Axis) -> Axis:
        axis = replace(rule(axis) if chooses_padding else axis, border=border)
        overhang = axis.overhang if chooses_padding else rule(over_border(axis)).overhang
        return replace(axis, overhang=overhang, border=border if axis.left or axis.right else None)

    return bordered
