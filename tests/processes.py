"""Scripts in a process of their own, for what could crash, hang or must start afresh."""

import os
import subprocess
import sys

from tests import ROOT

HANG_SECONDS = 120


def start(script, **environment):
    """The script finds `np` and `sash` imported. If it hangs, it ends with the stack of each thread."""
    prelude = f"import faulthandler; faulthandler.dump_traceback_later({HANG_SECONDS}, exit=True)\n"
    return subprocess.Popen(
        [sys.executable, "-c", f"{prelude}import os, sys, threading, time, numpy as np, sash\n{script}"],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "SASH_NUM_THREADS": "3"} | environment,
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output.strip()


def run(script, **environment):
    return finish(start(script, **environment))
