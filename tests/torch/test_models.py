"""`sash.torch.accelerate` and the modules, among the rest of PyTorch."""

import copy
import io
import pickle
import threading

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import sash.torch
from sash.runtime import threads
from sash.runtime.program import Program
from sash.torch import accelerate, observing, private, restore
from tests.processes import run

pytestmark = pytest.mark.filterwarnings("ignore")


class Standardised(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x, self.weight - self.weight.mean(), self.bias)


class Net(nn.Module):
    checkpointed = False

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.ReLU(), nn.MaxPool2d(2))
        self.middle, self.up = Standardised(8, 8, 3, padding=1, groups=2), nn.ConvTranspose2d(8, 4, 2, stride=2)
        self.kernel, self.head = nn.Parameter(torch.randn(4, 4, 1, 1)), nn.Linear(4, 2)

    def body(self, x):
        return F.avg_pool2d(F.max_pool2d(self.middle(self.stem(x)).relu(), 3, 1, 1), 2)

    def forward(self, x):
        x = checkpoint(self.body, x, use_reentrant=False) if self.checkpointed else self.body(x)
        return self.head(F.adaptive_avg_pool2d(F.conv2d(self.up(x), self.kernel), 1).flatten(1))


X = torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def calls():
    seen = []
    observing.calls.append(lambda call, tensors: seen.append(call[0]))
    yield seen
    observing.calls.pop()


def test_modules_subclasses_and_functions_all_run_on_sash_until_restored(calls):
    model, hooked = Net(), []
    model.stem[0].register_forward_hook(lambda *_: hooked.append(1))
    expected, keys = model(X), model.state_dict().keys()
    assert accelerate(accelerate(model)) is model
    for _ in range(4):
        assert_close(model(X), expected)
    assert (
        calls == ["conv", "max_pool", "conv", "max_pool", "avg_pool", "conv_transpose", "conv", "adaptive_avg_pool"] * 4
    )
    assert (model.state_dict().keys(), len(hooked)) == (keys, 5)
    calls.clear()
    assert torch.equal(restore(model)(X), expected)
    assert not calls
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("checkpointed", [False, True])
def test_training_with_a_gradient_penalty_has_the_same_losses(checkpointed):
    def train(model):
        model.checkpointed, optimiser, losses = checkpointed, torch.optim.SGD(model.parameters(), 0.05), []
        for step in range(6):
            x = X.clone().requires_grad_()
            loss = F.cross_entropy(model(x), torch.tensor([0, 1]))
            if step % 2:
                loss = loss + 100 * torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.detach())
        return losses, list(model.parameters())

    assert_close(train(accelerate(Net())), train(Net()))


@torch.no_grad()
def test_weights_are_packed_once_only_if_frozen_and_never_if_computed(monkeypatch):
    plain, model, frozen = Net(), accelerate(Net()), accelerate(Net(), frozen=True)
    for net in plain, model:
        net(X)
        net.stem[0].weight.data.mul_(2)
    assert_close(model(X), plain(X))
    frozen(X)
    programs, run = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda own, *operands: programs.append(own) or run(own, *operands))
    frozen(X)
    # Only a step that packs has the weights, a program's one array of five axes, as an operand.
    packs = [step for own in programs for step in own.steps if len(step.operands[0].layout.shape) == 5]
    assert len(packs) == 1  # the standardised one
    frozen.load_state_dict(plain.state_dict())
    assert_close(frozen(X), plain(X))


class Codec(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(wrap(nn.Conv2d(3, 8, 3)), wrap(nn.ConvTranspose2d(8, 2, 4, 2)))

    def decode(self, x):
        return self.layers(x)


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("wrap", [lambda layer: layer, nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_frozen_holds_through_other_methods_weight_norm_and_autocast(wrap, autocast, monkeypatch):
    plain, frozen = Codec(wrap), accelerate(Codec(wrap), frozen=True)
    if wrap is not nn.utils.weight_norm:  # PyTorch cannot copy that one.
        frozen = copy.deepcopy(frozen)
    close = {"atol": 0.03, "rtol": 0.03} if autocast else {"atol": 1e-5, "rtol": 1e-4}
    programs, run = [], Program.__call__
    monkeypatch.setattr(Program, "__call__", lambda own, *operands: programs.append(own) or run(own, *operands))
    with torch.inference_mode(), torch.autocast("cpu", enabled=autocast):
        frozen.decode(X)
        programs.clear()
        torch.testing.assert_close(frozen.decode(X), plain.decode(X), **close)
        assert [len(own.steps) for own in programs] == [1, 1]  # No step packs.
    changed = {name: -2 * value for name, value in plain.state_dict().items()}
    plain.load_state_dict(changed), frozen.load_state_dict(changed)
    with torch.no_grad(), torch.autocast("cpu", enabled=autocast):
        torch.testing.assert_close(frozen.decode(X), plain.decode(X), **close)
    with torch.autocast("cpu", enabled=autocast):
        frozen.decode(X).sum().backward()
    assert all(parameter.grad is not None for parameter in frozen.parameters())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_accelerated_and_has_weights_of_its_own(duplicate, calls):
    model = accelerate(Net(), frozen=True)
    with torch.inference_mode():
        expected = model(X)
    twin = duplicate(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert_close(twin(X), expected)
    assert len(calls) == 16


def test_pickles_name_only_what_is_kept_for_them():
    layers = nn.MaxPool2d(2), sash.torch.AvgPool2d(2, dilation=2), nn.Conv2d(1, 1, 1)
    model = accelerate(nn.Sequential(*layers), frozen=True)
    lines = pickle.dumps(model, 0).split(b"\n")
    named = {(line.rpartition(b"csash")[2], lines[at + 1]) for at, line in enumerate(lines) if b"csash" in line}
    kept = {(b".torch.acceleration", name) for name in (b"run_layer", b"run_frozen_layer", b"run_model", b"Settings")}
    assert named == {*kept, (b".torch", b"AvgPool2d")}


def extended():
    torch.manual_seed(0)
    return nn.Sequential(
        sash.torch.Conv2d(3, 4, 4, stride=2, padding="same"),
        sash.torch.MaxPool2d(2, 1, padding=((0, 1), (1, 0))),
        sash.torch.AvgPool2d(2, 1, "same", count_include_pad=False, dilation=2),
        sash.torch.ConvTranspose2d(4, 2, 3, stride=2, padding="same"),
    )


each_model = pytest.mark.parametrize("make", [lambda: accelerate(Net()), extended], ids=["accelerated", "extended"])


@each_model
@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_has_no_breaks_and_keeps_pooling_on_sash(make, dynamic, calls):
    torch.compiler.reset()
    model = make()
    expected = torch.autograd.grad(model(X).square().sum(), model.parameters())
    calls.clear()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    assert_close(torch.autograd.grad(compiled(X).square().sum(), model.parameters()), expected, rtol=1e-4, atol=1e-4)
    assert {"max_pool", "avg_pool"} <= set(calls) <= {"max_pool", "avg_pool", "adaptive_avg_pool"}


@each_model
def test_export_and_tracing_give_standard_operators(make):
    model = make().eval()
    exported, traced, stored = torch.export.export(model, (X,)), torch.jit.trace(model, X), io.BytesIO()
    torch.jit.save(traced, stored)
    assert "ops.sash" not in exported.graph_module.code
    assert_close([exported.module()(2 * X), traced(2 * X)], [model(2 * X)] * 2)


@each_model
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(make, dynamo, tmp_path):
    model, path = make().eval(), str(tmp_path / "model.onnx")
    torch.onnx.export(model, (X,), path, dynamo=dynamo, input_names=["x"])
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    (got,) = onnxruntime.InferenceSession(path).run(None, {"x": X.numpy()})
    assert_close(torch.from_numpy(got), model(X))


def test_it_runs_on_pytorchs_threads_and_in_workers(monkeypatch):
    x, started, before = torch.randn(4, 32, 64, 64), threading.active_count(), torch.get_num_threads()
    teams, wake = [], threads.Borrowed.wake
    monkeypatch.setattr(threads.Borrowed, "wake", lambda *args: teams.append(args[1:]) or wake(*args))
    for count in 3, 1, before:
        torch.set_num_threads(count)
        assert torch.equal(sash.torch.functional.max_pool2d(x, 2), F.max_pool2d(x, 2))
    assert teams == [(3, 3), (1, 1), (before, before)]
    assert threading.active_count() == started
    loader = torch.utils.data.DataLoader([x], None, num_workers=1, collate_fn=sash.torch.MaxPool2d(2), timeout=60)
    assert torch.equal(next(iter(loader)), F.max_pool2d(x, 2))


def test_report():
    class Odd(Net):
        def forward(self, x):
            return super().forward(x), F.fractional_max_pool2d(x, 2, output_size=3), F.max_pool2d(x.to("meta"), 2)

    report = sash.torch.report(Odd(), X)
    rows = [(row.module, row.operation, row.shape, row.reason) for row in report.rows]
    assert rows[0] == ("stem.0", "conv2d", (2, 3, 18, 18), None)
    assert rows[1] == ("stem.2", "max_pool2d", (2, 8, 16, 16), "it is too small for any kernel to win")
    assert [row[3] for row in rows[2:]] == [None] * 6 + ["sash does not have it", "a tensor is on meta"]
    assert all(row.before > 0 < row.after for row in report.rows)
    assert "stem.0  conv2d" in str(report)


def test_a_trace_pads_for_the_size_it_is_given():
    model, larger = extended(), torch.randn(1, 3, 21, 18)
    assert_close(torch.jit.trace(model, X)(larger), model(larger))


def test_the_modules_can_be_subclassed_and_built_as_pytorchs_can():
    class Silenced(sash.torch.Conv2d):
        def _conv_forward(self, x, weight, bias):
            return super()._conv_forward(x, weight * 0, None)

    assert not nn.utils.skip_init(sash.torch.Conv2d, 3, 4, 3).weight.is_meta
    assert not Silenced(3, 4, 3)(X).any()
    layer = sash.torch.Conv2d(3, 4, 3, 2, "same", padding_mode="reflect")
    assert_close(layer(X), F.conv2d(F.pad(X, (0, 1, 0, 1), "reflect"), layer.weight, layer.bias, 2))
    with pytest.raises(sash.SashError, match="padding='smae'"):
        sash.torch.MaxPool2d(2, padding="smae")


def test_sash_knows_every_private_name_and_outlives_their_loss():
    assert not private.missing
    script = """
import pkgutil, torch
find = pkgutil.resolve_name
pkgutil.resolve_name = lambda name: find(f"{name}_renamed")
import sash.torch
model, x = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.MaxPool2d(2)), torch.randn(1, 3, 8, 8)
print(torch.equal(model(x), sash.torch.accelerate(model)(x)), len(sash.torch.private.missing) > 9)"""
    assert run(script) == "True True"


def test_a_forked_child_may_be_the_first_to_import_sash():
    script = """
import os, torch
torch.set_num_threads(2)
x = torch.randn(8, 64, 112, 112)
(x + x).sum()
if not (child := os.fork()):
    import sash.torch
    sash.torch.functional.max_pool2d(x, 3, 2)
    os._exit(0)
print(os.waitpid(child, 0)[1])"""
    assert run(script) == "0"
