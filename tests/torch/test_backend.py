"""`torch.compile(model, backend="sash")`."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import sash.torch
from sash.programs.convolution import PackedWeights
from tests.graph.networks import assert_agree
from tests.processes import run

X = torch.randn(2, 3, 12, 10, generator=torch.Generator().manual_seed(0))
FROZEN = {"frozen": True}
each_way = pytest.mark.parametrize("options", [None, FROZEN], ids=["live", "frozen"])


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    with torch.no_grad():
        yield


class Net(nn.Module):
    def __init__(self, middle=lambda x: x, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True))
        self.body, self.head, self.middle = nn.Conv2d(16, 16, 3, padding=1), nn.Linear(16, 5), middle
        self.stem[1].running_mean.normal_()
        self.eval()

    def forward(self, x):
        x = self.stem(x)
        y = self.body(self.middle(x))
        y += x
        y = F.max_pool2d(y.relu_(), 3, 2, ceil_mode=True)
        return y, self.head(y.mean((2, 3)))


def compiled(model, options=None, **settings):
    return torch.compile(model, backend="sash", options=options, **settings)


def test_it_is_found_without_an_import():
    script = """import torch
fast = torch.compile(torch.nn.MaxPool2d(2), backend="sash")
print(fast(torch.eye(2)[None]).item(), "sash.graph" in sys.modules)"""
    assert run(script) == "1.0 True"


def test_the_report_shows_what_was_fused_and_what_was_left():
    steps = sash.torch.report(compiled(Net(torch.sin), FROZEN), X).steps
    assert [(step.runner, step.operation, step.reason) for step in steps[:3]] == [
        ("sash", "convolution + bias + scale + relu", None),
        ("PyTorch", "sin", "sin: the engine does not have it"),
        ("sash", "convolution + bias + residual + relu", None),
    ]
    assert steps[0].nodes == ("stem.0", "stem.1", "stem.2")


def test_without_frozen_every_change_is_seen():
    fast = compiled(model := Net())
    fast(X)
    for tensor in model.body.weight, model.stem[1].running_var, model.head.bias:
        tensor.data.mul_(2)
        assert_agree(fast(X), model(X))


def test_frozen_packs_once(monkeypatch):
    fast, made, original = compiled(Net(), FROZEN), [], PackedWeights.__init__
    monkeypatch.setattr(PackedWeights, "__init__", lambda *args: made.append(None) or original(*args))
    fast(X), fast(X + 1)
    assert len(made) == 3


class WritesToData(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.sub_(0.1 * parameter.grad)


@pytest.mark.parametrize(
    "optimiser", [torch.optim.SGD, lambda own, lr: torch.optim.Adam(own, lr, fused=True), WritesToData]
)
def test_frozen_repacks_after_loading_and_after_a_step(optimiser):
    fast = compiled(model := Net(), FROZEN)
    for assign in False, True:
        fast(X)
        model.load_state_dict(Net(seed=1 + assign).state_dict(), assign=assign)
        assert_agree(fast(X), model(X))
    with torch.enable_grad():
        model(X)[1].sum().backward()
    optimiser(model.parameters(), 0.1).step()
    assert_agree(fast(X), model(X))


@each_way
def test_two_models_of_one_class(options):
    models = [Net(seed=seed) for seed in range(2)]
    for model, fast in [(model, compiled(model, options)) for model in models] * 2:
        assert_agree(fast(X), model(X))


def test_a_deleted_model_frees_its_packed_weights():
    def packed():
        gc.collect()
        return weakref.WeakSet(own for own in gc.get_objects() if type(own) is PackedWeights)

    before, fast = packed(), compiled(Net(), FROZEN)
    fast(X)
    made = packed() - before
    assert len(made) == 3
    del fast
    assert not packed() & made


@pytest.mark.parametrize("training", [False, True])
def test_gradients_come_from_sashs_windows(training):
    model = Net().train(training)
    fast = compiled(twin := copy.deepcopy(model), FROZEN)
    with torch.enable_grad():
        for net in model, fast:
            (result := net(X)[0]).square().mean().backward()
    assert "Windowed" in result.grad_fn.name()
    assert_agree([own.grad for own in twin.stem.parameters()], [own.grad for own in model.stem.parameters()])
    assert_agree([*twin.buffers()], [*model.buffers()])


@each_way
def test_training_mode_without_gradients(options):
    model = Net(nn.Dropout(0.5)).train()
    fast, results = compiled(twin := copy.deepcopy(model), options), []
    for net in model, fast:
        torch.manual_seed(0)
        results.append([*net(X), *net(X + 1)])
    assert_agree([*results[1], *twin.buffers()], [*results[0], *model.buffers()])


@each_way
def test_graph_breaks(options):
    fast = compiled(model := Net(lambda x: x * 2 if x.mean().item() > 0.5 else -x), options)
    for x in X, 9 * X:
        assert_agree(fast(x), model(x))


@pytest.mark.parametrize("dynamic", [None, True])
def test_dynamic_shapes_and_memory_formats(dynamic):
    fast = compiled(model := Net(lambda x: x / x.shape[2]), FROZEN, dynamic=dynamic)
    for shape in (2, 3, 12, 10), (3, 3, 9, 14), (4, 3, 17, 8):
        assert_agree(fast(x := torch.randn(shape)), model(x))
    x = x.contiguous(memory_format=torch.channels_last)
    assert_agree(got := fast(x), expected := model(x))
    assert got[0].stride() == expected[0].stride()


def test_in_place_operators_and_views_of_the_input():
    layer = nn.Conv2d(3, 3, 3, padding=1)

    def function(x):
        y = layer(x)
        y[:, 0].mul_(2)
        x[:, 1:] += y[:, :2]
        return layer(x), y, y[0], x[1]

    mine, theirs = X.clone(), X.clone()
    got, expected = compiled(function)(mine), function(theirs)
    for results in got, expected:
        results[2].zero_(), results[3].add_(1)
    assert_agree([*got, mine], [*expected, theirs])


@each_way
def test_autocast_and_other_types(options):
    fast = compiled(model := Net(), options)
    with torch.autocast("cpu"):
        torch.testing.assert_close(fast(X), model(X), atol=0.03, rtol=0.03)
    model.double()
    torch.testing.assert_close(fast(X.double()), model(X.double()))


def test_inference_mode_and_results_that_stay():
    with torch.inference_mode():
        fast = compiled(model := Net(), FROZEN)
        first = fast(X)
        fast(-X)
        assert_agree(first, model(X))


def test_an_accelerated_model_and_sashs_modules():
    model = sash.torch.accelerate(nn.Sequential(sash.torch.Conv2d(3, 4, 4, 2, "same"), nn.ReLU(), nn.MaxPool2d(2)))
    assert_agree([compiled(model, FROZEN)(X)], [model(X)])


def test_unknown_options_are_refused():
    with pytest.raises(Exception, match=r"options=\{'freeze': True\}: pass"):
        compiled(Net(), {"freeze": True})(X)


@pytest.mark.parametrize(("change", "name"), [(compiled, "sash::network"), (sash.torch.accelerate, "sash::conv2d")])
def test_the_profiler_shows_sash(change, name):
    (model := change(Net()))(X)
    with torch.profiler.profile() as profile:
        model(X)
    assert name in {event.name for event in profile.events()}


def test_statistics_that_training_mode_changed_are_seen():
    fast = compiled(model := Net(), FROZEN)
    fast(X)
    model.train()(3 * X + 1)
    torch.testing.assert_close(fast.eval()(X), model(X), rtol=1e-4, atol=1e-4)


@each_way
def test_a_late_refusal_draws_no_random_numbers_twice(options):
    model = Net(lambda x: F.elu(x + torch.randn_like(x)).clamp(max=float("nan")).nan_to_num() + torch.rand_like(x))
    results = []
    for own in model, compiled(model, options):
        torch.manual_seed(0)
        results.append(own(X))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_buffer_that_holds_state_does_not_pack_the_weights_on_every_call(monkeypatch):
    class Stream(nn.Conv1d):
        def forward(self, x):
            x, self.last = torch.cat([self.last, x], 2), x[..., -2:].clone()
            return F.conv1d(x, self.weight, self.bias)

    model, made, make = Stream(3, 8, 3), [], PackedWeights.__init__
    model.register_buffer("last", torch.zeros(2, 3, 2))
    fast = compiled(copy.deepcopy(model), FROZEN)
    monkeypatch.setattr(PackedWeights, "__init__", lambda *args: made.append(make(*args)))
    for x in X.unbind(2):
        torch.testing.assert_close(fast(x), model(x))
    assert len(made) == 2


def test_an_accelerated_models_pools_stay_in_the_engine():
    fast = compiled(sash.torch.accelerate(Net()), FROZEN)
    assert {step.runner for step in sash.torch.report(fast, X).steps} == {"sash"}
    torch.testing.assert_close(fast(X), Net()(X), rtol=1e-4, atol=1e-4)


def test_the_report_names_a_type_that_the_engine_lacks_behind_a_compiled_forward():
    model = Net().double()
    model.forward = compiled(model.forward)
    (step,) = sash.torch.report(model, X.double()).steps
    assert step.reason.startswith("convolution: its data is not float32")


def test_a_denormal_scale_keeps_its_shift_where_denormals_are_flushed():
    model = Net().stem[:2]
    model[1].weight[0], model[1].bias[0] = 1e-40, 0.01
    fast = compiled(model, FROZEN)
    fast(X)
    torch.set_flush_denormal(True)
    try:
        torch.testing.assert_close(fast(X), model(X))
    finally:
        torch.set_flush_denormal(False)
