"""Measure the memory that a network's activations take, and whether it grows over many sizes of input."""

import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

from . import report
from .measure import in_fresh_process, resident_bytes

SIZES = list(product(range(32, 112, 2), range(32, 107, 3)))
CHANGING = "ResNet-18", "MobileNetV2"


def peak(uses: list[dict[object, int]]) -> int:
    """The most bytes alive at once. For each step, `uses` has the sizes of what it reads and writes."""
    steps, alive = {}, Counter()
    for number, own in enumerate(uses):
        for key, size in own.items():
            steps.setdefault((key, size), []).append(number)
    for (_, size), numbers in steps.items():
        alive.update(dict.fromkeys(range(numbers[0], numbers[-1] + 1), size))
    return max(alive.values())


def bytes_of_activations(stem: Path) -> tuple[int, int, int]:
    """Those alive at once in the model's own nodes, those alive at once in sash's steps, and the arena."""
    import onnx

    from sash.onnx import Evaluator, InferenceSession
    from sash.runtime.steps import Buffer

    model, feed = onnx.load(f"{stem}.onnx"), {"x": np.load(f"{stem}.npz")["x"]}
    graph, values = model.graph, Evaluator(model).run(None, feed, intermediate=True)
    sizes = {name: values[name].nbytes for name in values.keys() - {"", "x", graph.output[0].name}}
    computed = {"x"}
    for node in graph.node:
        computed.update(node.output if computed.intersection(node.input) else ())
    in_model = peak([{name: sizes.get(name, 0) for name in computed & {*own.input, *own.output}} for own in graph.node])

    session = InferenceSession(f"{stem}.onnx")
    session.run(None, feed)
    (network,) = session._networks.values()
    (turn,) = network._turns
    (program,) = [built.program for built in turn.built.values()]
    buffers = [[own.memory for own in step.operands if isinstance(own.memory, Buffer)] for step in program.steps]
    return in_model, peak([{buffer: buffer.size for buffer in own} for own in buffers]), program.arena_bytes


def growth(stem: Path) -> list[int]:
    """Resident bytes after each quarter of the sizes, which come in a random order."""
    from sash.onnx import InferenceSession

    session, resident = InferenceSession(f"{stem}.onnx"), []
    for quarter in np.split(np.random.default_rng(0).permutation(SIZES), 4):
        for size in quarter:
            session.run(None, {"x": np.ones((1, 3, *size), np.float32)})
        resident.append(resident_bytes())
    return resident


def run() -> None:
    from . import networks

    arenas, growths = [], []
    for name in networks.NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            networks.save(name, stem := Path(folder, "network"))
            sizes = bytes_of_activations(stem)
            arenas.append([name, *(f"{size / 2**20:.2f}" for size in sizes), f"{sizes[2] / min(sizes[:2]):.2f}"])
            if name in CHANGING:
                networks.save(name, stem, open_axes=[2, 3])
                growths.append([name, *(f"{size / 2**20:.1f}" for size in in_fresh_process(growth, stem))])
    report.print_setup()
    caption = (
        "MiB of activations in a session, without its input and output. The first two columns have the most that are "
        "alive at once, and the ratio is the arena over the smaller of them."
    )
    report.print_table(caption, ["Network", "In the model's nodes", "In sash's steps", "Arena", "Ratio"], arenas)
    caption = f"Resident MiB of a session's process, after a share of {len(SIZES):,} sizes from 32 to 110 a side."
    report.print_table(caption, ["Network", "A quarter", "Half", "Three quarters", "All"], growths)
