"""ONNX Runtime, OpenVINO and onnx.reference in a child process, since some nodes crash them."""

import multiprocessing
import sys
import warnings

import numpy as np
import pytest

RUNTIMES = ("onnxruntime", "openvino", "onnx.reference")


def load_onnxruntime(model):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def load_openvino(model, cores=[]):  # noqa: B006
    sys.modules["openvino.tools.ovc"] = None  # importing the model converter sends telemetry
    import openvino

    cores[:] = cores or [openvino.Core()]
    read = cores[0].read_model(model) if isinstance(model, str) else cores[0].read_model(model, b"")
    compiled = cores[0].compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})
    return lambda feed: [np.array(result) for result in compiled(feed).to_tuple()]


def load_reference(model):
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(model)
    return lambda feed: evaluator.run(None, feed)


def attempt(function, argument):
    try:
        return function(argument)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def serve(pipe):
    warnings.simplefilter("ignore")
    loaders = dict(zip(RUNTIMES, (load_onnxruntime, load_openvino, load_reference), strict=True))
    while True:
        runtime, model, feeds = pipe.recv()
        run = attempt(loaders[runtime], model)
        pipe.send([run if isinstance(run, str) else attempt(run, feed) for feed in feeds])


class Runtimes:
    def __enter__(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._child = context.Process(target=serve, args=(far_end,), daemon=True)
        self._child.start()
        far_end.close()
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._child.join()
        self._pipe.close()

    def run(self, runtime, model, feeds):
        """For each feed, the outputs or the text of a refusal. The model is a ModelProto or a path."""
        self._pipe.send((runtime, model.SerializeToString() if hasattr(model, "graph") else str(model), feeds))
        try:
            if self._pipe.poll(60):
                return self._pipe.recv()
        except (EOFError, ConnectionError):
            pass
        self.__exit__()
        self.__enter__()
        return ["crashed"] if len(feeds) == 1 else [self.run(runtime, model, [feed])[0] for feed in feeds]


@pytest.fixture(scope="module")
def runtimes():
    with Runtimes() as child:
        yield child
