"""The recorded calls and the arrays that go with them. README.md gives the format.

The recorder imports this beside MXNet, so it needs nothing but NumPy 1.23.
"""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

SETS = Path(__file__).parent / "sets"

NONFINITE_VALUES = [np.nan, np.inf, -np.inf, -2, -1, 1, 2, 3]
NONFINITE_ODDS = [0.04, 0.04, 0.12, 0.16, 0.16, 0.16, 0.16, 0.16]
FILLS = {
    "distinct": lambda random, size: (random.permutation(size) - size // 2) / 16,
    "negative": lambda random, size: (-1 - random.permutation(size)) / 16,
    "ties": lambda random, size: random.randint(-1, 2, size),
    "small": lambda random, size: random.randint(-8, 9, size) / 8,
    "nonfinite": lambda random, size: random.choice(NONFINITE_VALUES, size, p=NONFINITE_ODDS),
}


@dataclass(frozen=True)
class Case:
    """One line of a set."""

    set_name: str
    id: str
    dialect: str
    op: str
    args: dict
    inputs: list[dict]
    outputs: int = 0
    grad: dict | None = None
    error: str | None = None
    note: str | None = None

    @property
    def family(self) -> str:
        return "convolution" if "conv" in self.op.lower() else "pooling"

    def make_inputs(self) -> list[np.ndarray]:
        return [make_array(recipe) for recipe in self.inputs]

    def stored(self, name: str) -> np.ndarray:
        """The framework's answer: `name` is "out0", "grad1" and so on."""
        return read_arrays(self.set_name)[f"{self.id}.{name}"]


def make_array(recipe: dict) -> np.ndarray:
    dtype = np.dtype(recipe.get("dtype", "float32"))
    if "values" in recipe:
        return np.array(recipe["values"], dtype)
    random = np.random.RandomState(recipe["seed"])  # the only generator whose stream NumPy promises never to change
    size = math.prod(recipe["shape"])
    if dtype.kind == "f":
        values = FILLS[recipe.get("fill", "distinct")](random, size)
    else:
        limits = np.iinfo(dtype)
        values = random.randint(max(limits.min, -1000), min(limits.max, 1000) + 1, size)
    return values.astype(dtype).reshape(recipe["shape"])


def read_cases() -> list[Case]:
    paths = sorted(SETS.glob("*.jsonl"))
    return [Case(path.stem, **json.loads(line)) for path in paths for line in path.read_text().splitlines()]


@cache
def read_arrays(set_name: str) -> dict[str, np.ndarray]:
    with np.load(SETS / f"{set_name}.npz") as archive:
        return dict(archive)


def update_arrays(set_name: str, arrays: dict[str, np.ndarray]) -> None:
    np.savez_compressed(SETS / f"{set_name}.npz", **(read_arrays(set_name) | arrays))
    read_arrays.cache_clear()
