"""The guard pages themselves: a kernel that strays by one word from any kind of buffer must crash."""

from tests.processes import run

STRAY = """
import resource, signal
from dataclasses import dataclass
from random import Random
from sash.codegen.parameters import RunTime
from sash.codegen.records import table
from sash.codegen.schedule import Schedule
from sash.jit.target import current_target
from sash.jit.types import I64
from sash.runtime.layout import Layout
from sash.runtime.steps import Operand
from tests.guards import on_every_side, run_steps

@dataclass(frozen=True)
class Reader(Schedule):
    table: int
    offsets: tuple

    def tasks(self): return [1]
    def scratch_bytes(self): return 64
    def emit(self, code, arguments):
        places = [arguments.scratch, *arguments.operands.values(), code.pointer(self.table)]
        words = [(place.of(I64) + offset).load() for place, offset in zip(places, self.offsets, strict=True)]
        arguments.operands["output"].of(I64).store(sum(words))

def read(offsets):
    words = Layout.dense((8,), np.dtype(np.int64))
    def steps(operands):
        reader = Reader(table(range(8)), tuple(map(RunTime, offsets)))
        return [reader.step(operands | {"buffer": Operand.temporary(words)}, current_target())]
    return run_steps(steps, {"input": (words, np.arange(8))}, {"output": words})

for inside in 0, 7:
    on_every_side(Random(0), lambda: read([inside] * 5))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for buffer in range(5):
    for outside in -1, 8:
        if os.fork() == 0:
            on_every_side(Random(0), lambda: read([outside * (other == buffer) for other in range(5)]))
            os._exit(0)
        print(os.WTERMSIG(os.wait()[1]) in (signal.SIGSEGV, signal.SIGBUS))
"""


def test_a_stray_word_crashes_on_either_side_of_scratch_inputs_outputs_buffers_and_tables():
    assert run(STRAY).split() == ["True"] * 10
