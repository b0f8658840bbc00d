"""The functions of `tf.nn` as people write them, and TensorFlow's pad."""

from sash.dialects._pasting import PadSpelling, Spelling, functions_of, own_prefix, read_mode, read_pad
from sash.geometry.borders import MODES

_PAD = PadSpelling(
    ("tensor", "paddings", "mode", "constant_values", "name"),
    lambda given: read_pad(given["paddings"], read_mode(given, MODES), given.get("constant_values"), "all"),
)

SPELLINGS = [
    Spelling(
        rf"{own_prefix('tensorflow')}|(tf|tensorflow)(\.nn)?",
        functions_of("tensorflow"),
        pads={"pad": _PAD},
        input=("input", "value"),
        weight=("filters", "filter"),
        bias=(),
        unread="name",
    )
]
