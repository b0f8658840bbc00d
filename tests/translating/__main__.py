"""Run the translations of all recorded cases, and of random layers, in a real target."""

import argparse
import sys

from .layers import drawn, recorded
from .trial import TARGETS, can_run, trial

parser = argparse.ArgumentParser(prog="python -m tests.translating", description=__doc__)
parser.add_argument("runner", choices=TARGETS)
parser.add_argument("--python", help="one that has the framework; it does not need sash")
parser.add_argument("--random", type=int, default=0, help="so many random layers, in place of the recorded cases")
parser.add_argument("--only", nargs="+", default=[""], help="the dialects whose layers are taken")
parser.add_argument("--open", action="store_true", help="leave the sizes open along which the windows slide")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

layers = drawn(options.random, options.seed) if options.random else recorded()
layers = (layer for layer in layers if str(layer.op).startswith(tuple(options.only)) and can_run(options.runner, layer))
outcome = trial(options.runner, layers, python=options.python, other_sizes=bool(options.random), is_open=options.open)
print(*outcome.wrong, sep="\n")
print(
    f"{options.runner}: {outcome.right} right, {outcome.resized} more at other sizes, {len(outcome.wrong)} wrong; "
    f"refused: {dict(outcome.refused)}"
)
sys.exit(bool(outcome.wrong or (outcome.refused["pooling"] and options.runner != "onednn" and not options.open)))
