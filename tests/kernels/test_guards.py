"""The guard pages themselves: a kernel that strays by one word from any kind of buffer must crash."""

from tests.processes import run

STRAY = """
import resource, signal
from dataclasses import dataclass
from random import Random
from sash.jit.target import current_target
from sash.jit.types import I64
from sash.kernels.schedule import Late, Schedule, Table, table_at
from sash.plans.layout import Dense
from sash.plans.plan import make_job
from sash.runtime.memory import allocate_bytes
from tests.guards import guarded_input, on_every_side

@dataclass(frozen=True)
class Reader(Schedule):
    table: int
    offsets: tuple

    def tasks(self): return [1]
    def scratch_bytes(self): return 64
    def emit(self, code, arguments):
        buffers = [arguments.scratch, *arguments.arrays[:3]]
        words = [(buffer.of(I64) + offset).load() for buffer, offset in zip(buffers, self.offsets)]
        code.leave(sum(words, table_at(code, self.table, self.offsets[-1], 1)[0]))

def read(offsets):
    job = make_job(Reader(Table(range(8)), tuple(map(Late, offsets))), current_target(), 1)
    job(guarded_input(np.arange(8)), Dense.ordered((8,), np.dtype(int), (0,)).new(), allocate_bytes(64))
    return []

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


def test_a_stray_word_crashes_on_either_side_of_scratch_inputs_outputs_packed_weights_and_tables():
    assert run(STRAY).split() == ["True"] * 10
