"""Networks, gradients, optimisers, capture, profiles and copy reports."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import lockstride as ls
from lockstride import autograd, nn, train

EXAMPLES = Path(__file__).parents[1] / "examples"


def randn(*shape, seed=0, **options):
    return ls.randn(shape, ls.Generator(seed), **options)


TARGET = ls.asarray([2, 0, 1, 2])
INDEX = ls.asarray([[0, 0, 2], [1, 1, 1]])


def theirs(x):
    return torch.from_dlpack(x.detach()).clone()


# Our call, PyTorch's, and the shapes of their operands.
LAYERS = {
    "linear": (nn.linear, F.linear, [(2, 3), (4, 3), (4,)]),
    "softmax": (lambda x: nn.softmax(x, 0) + nn.log_softmax(x), lambda x: x.softmax(0) + x.log_softmax(-1), [(2, 3)]),
    "activations": (
        lambda x: nn.relu(x) + nn.gelu(x) * nn.silu(x) + nn.elu(x, 2) - nn.leaky_relu(x) / (2 + nn.gelu_tanh(x)),
        lambda x: (
            F.relu(x) + F.gelu(x) * F.silu(x) + F.elu(x, 2) - F.leaky_relu(x) / (2 + F.gelu(x, approximate="tanh"))
        ),
        [(9,)],
    ),
    "embedding": (lambda w: nn.embedding(TARGET, w), lambda w: F.embedding(theirs(TARGET), w), [(3, 2)]),
    "layer_norm": (
        lambda x, *w: nn.layer_norm(x, 3, *w),
        lambda x, *w: F.layer_norm(x, (3,), *w),
        [(2, 3), (3,), (3,)],
    ),
    "rms_norm": (lambda x, w: nn.rms_norm(x, 3, w, eps=0.1), lambda x, w: F.rms_norm(x, (3,), w, 0.1), [(2, 3), (3,)]),
    "cross_entropy": (
        lambda x: nn.cross_entropy(x, TARGET, ls.arange(1.0, 4), ignore_index=1, reduction="sum", label_smoothing=0.1),
        lambda x: F.cross_entropy(x, theirs(TARGET), torch.arange(1.0, 4).double(), None, 1, None, "sum", 0.1),
        [(4, 3)],
    ),
    "conv1d": (lambda *x: nn.conv1d(*x, 2, 1), lambda *x: F.conv1d(*x, 2, 1), [(1, 2, 7), (3, 2, 3), (3,)]),
    "conv2d": (
        lambda *x: nn.conv2d(*x, None, (1, 2), 2, (2, 1), 2),
        lambda *x: F.conv2d(*x, None, (1, 2), 2, (2, 1), 2),
        [(1, 2, 4, 4), (4, 1, 2, 2)],
    ),
    "max_pool1d": (lambda x: nn.max_pool1d(x, 2, 1, 1, 2), lambda x: F.max_pool1d(x, 2, 1, 1, 2), [(1, 2, 6)]),
    "max_pool2d": (
        lambda x: nn.max_pool2d(x, 2, ceil_mode=True),
        lambda x: F.max_pool2d(x, 2, ceil_mode=True),
        [(1, 1, 3, 5)],
    ),
    "avg_pool1d": (
        lambda x: nn.avg_pool1d(x, 3, 2, 1, False, False),
        lambda x: F.avg_pool1d(x, 3, 2, 1, False, False),
        [(1, 2, 6)],
    ),
    "avg_pool2d": (lambda x: nn.avg_pool2d(x, (2, 3)), lambda x: F.avg_pool2d(x, (2, 3)), [(1, 1, 4, 6)]),
    "pad": (
        lambda x: nn.pad(nn.pad(x, (1, 2), "reflect"), (0, 1), value=3),
        lambda x: F.pad(F.pad(x, (1, 2), "reflect"), (0, 1), value=3),
        [(2, 4)],
    ),
    "attention": (
        lambda *x: nn.scaled_dot_product_attention(*x, causal=0, scale=0.3, key_ranges=[(0, 3)]),
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, scale=0.3),
        [(1, 2, 3, 4)] * 3,
    ),
    "scatter": (
        lambda x, y: ls.scatter(x, INDEX[:1, 1:], y, axis=1),
        lambda x, y: x.scatter(1, theirs(INDEX)[:1, 1:], y),
        [(2, 3), (1, 2)],
    ),
    "index_reduce": (
        lambda x, y: ls.index_reduce(x, TARGET, y, "mean", include_self=False),
        lambda x, y: x.index_reduce(0, theirs(TARGET), y, "mean", include_self=False),
        [(4, 2), (4, 2)],
    ),
    "reductions": (
        lambda x: ls.logsumexp(x, axis=0) * ls.norm(x, p=1) + ls.topk(x, 1, axis=0)[0],
        lambda x: x.logsumexp(0) * x.norm(1) + x.topk(1, 0)[0],
        [(2, 3)],
    ),
    "views": (
        lambda x: ls.unfold(ls.flip(x, axis=0), 2, 1)[None, [0, 0], 1:],
        lambda x: x.flip(0).unfold(-1, 2, 1)[None, [0, 0], 1:],
        [(2, 4)],
    ),
    "operators": (
        lambda x, y: 2**x / (1 - y) + ls.clip(x, 0) % 0.7 + x // y,
        lambda x, y: 2**x / (1 - y) + x.clamp(0) % 0.7 + (x // y).detach(),
        [(2, 3), (3,)],
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_are_pytorchs(name):
    ours, reference, shapes = LAYERS[name]
    inputs = [autograd.variable(randn(*shape, seed=seed)) for seed, shape in enumerate(shapes)]
    twins = [theirs(x).requires_grad_() for x in inputs]
    got, want = ours(*inputs), reference(*twins)
    seed = randn(*got.shape, seed=9)
    gradients = got.backward(seed)
    torch.testing.assert_close(
        [theirs(got), *(theirs(gradients[x]) for x in inputs)], [want, *torch.autograd.grad(want, twins, theirs(seed))]
    )


def test_gradients_of_sparse_arrays_and_of_several_passes():
    a, x = autograd.variable(ls.sparse.eye(2)), autograd.variable(ls.asarray([3.0, 4.0]))
    gradients, more = ls.sum(a @ x).backward(), ls.sum(x * x).backward()
    gradients.accumulate(more)
    assert gradients[a].to_dense().tolist() == [[3, 0], [0, 4]] and gradients[x].tolist() == [7, 9]
    assert gradients.get(x.detach()) is None
    with pytest.raises(RuntimeError, match="uses them up"):
        more.get(x)


def test_custom_gradients_and_their_exceptions():
    def cube(x, slope=3):
        return autograd.custom([x], x.detach() ** 3, [x], lambda gradient, saved: [gradient * slope * saved[0] ** 2])

    autograd.gradcheck(cube, [randn(3)])
    with pytest.raises(RuntimeError, match="gradcheck"):
        autograd.gradcheck(lambda x: cube(x, 2), [randn(3)])
    x = autograd.variable(ls.ones(()))
    with pytest.raises(ZeroDivisionError):
        autograd.custom([x], x.detach(), [], lambda *_: 1 / 0).backward()
    y = x * x
    x.detach()[...] = 2
    with pytest.raises(RuntimeError, match="`mul` needs a tensor, and `assign` has written"):
        y.backward()


def test_recomputing_changes_no_bit():
    x, calls = autograd.variable(randn(50)), []

    def run(wrap):
        generator = ls.Generator(4)
        loss = wrap(
            lambda: calls.append(None) or ls.sum(nn.dropout(ls.tanh(x), 0.5, generator) ** 2), generator=generator
        )
        return loss.backward()[x].digest(), generator.draws

    assert run(autograd.recompute) == run(lambda function, generator: function()) and len(calls) == 3


def trained(device, make_optimizer, is_captured=False, checkpoint=None):
    generator = ls.Generator(1)
    parameters = train.Parameters(
        {"w": train.init("normal", (3, 2), generator, scale=0.5, dtype=ls.float32, device=device)}
    )
    optimizer = make_optimizer(parameters, 0.1, weight_decay=0.01)

    def step():
        x = ls.randn((4, 3), generator, dtype=ls.float32, device=device)
        gradients = ls.mean((x @ parameters["w"] - 1) ** 2).backward()
        train.clip_grad_norm(parameters, gradients, 1.0)
        train.clip_grad_value(parameters, gradients, 0.5)
        optimizer.step(gradients)

    if checkpoint and checkpoint.exists():
        generator = train.Checkpoint(parameters, optimizer).load(checkpoint)
    again = ls.capture(step, device=device, generator=generator).replay if is_captured else step() or step
    optimizer.learning_rate = 0.05
    again()
    if checkpoint:
        train.Checkpoint(parameters, optimizer).save(checkpoint, generator)
    return parameters.digest(), optimizer.steps, generator.draws


def test_a_captured_step_has_the_eager_bits_on_every_device(device):
    assert trained(device, train.Optimizer.adamw, is_captured=True) == trained("cpu", train.Optimizer.adamw)


def test_optimisers_differ_and_checkpoints_resume(tmp_path, device):
    assert len({trained("cpu", getattr(train.Optimizer, name)) for name in ("sgd", "adam", "adamw")}) == 3
    runs = [
        [trained(on, train.Optimizer.adamw, checkpoint=tmp_path / name) for on in ("cpu", last)]
        for name, last in [("a", "cpu"), ("b", device)]
    ]
    assert runs[0] == runs[1] and runs[0][1][1] == 4


@pytest.mark.parametrize(("name", "theirs"), [("sgd", "SGD"), ("adam", "Adam"), ("adamw", "AdamW")])
def test_optimisers_have_pytorchs_defaults(name, theirs):
    parameters = train.Parameters({"w": ls.asarray([3.0, -2.0])})
    (own,), other = parameters.values(), torch.tensor([3.0, -2.0], dtype=torch.float64, requires_grad=True)
    ours, peer = getattr(train.Optimizer, name)(parameters, 0.1), getattr(torch.optim, theirs)([other], 0.1)
    for _ in range(3):
        ours.step(ls.sum(own**3).backward())
        peer.zero_grad()
        (other**3).sum().backward()
        peer.step()
    np.testing.assert_allclose(own.tolist(), other.tolist(), rtol=1e-12)


def test_errors_have_a_kind_and_point_to_functions():
    x = ls.zeros((2, 3)).T
    with pytest.raises(ValueError) as forbidden, ls.copies.forbid():
        ls.reshape(x, -1)
    with pytest.raises(OSError) as absent:
        ls.io.load("absent.npy")
    assert (forbidden.value.kind, absent.value.kind) == ("copy", "io")
    with pytest.raises(AttributeError, match="there is `lockstride.mean`"):
        x.mean()
    with pytest.raises(AttributeError, match="no attribute 'sparse'"):
        _ = x.sparse


def test_capture_refuses_what_it_cannot_repeat():
    x = ls.zeros(3)
    recording = ls.capture(lambda: {"y": x * ls.asarray(2.0) + 1})
    x[...] = 5
    assert recording.replay()["y"].tolist() == [11] * 3
    for read in (x.tolist, lambda: np.asarray(x), lambda: torch.from_dlpack(x), lambda: ls.rand(1, ls.Generator(1))):
        with pytest.raises(RuntimeError, match="cannot be captured"):
            ls.capture(read)


def test_profiles(device, tmp_path):
    x = ls.ones((8, 8), device=device)
    profile = ls.profile(lambda: x @ x + 1)
    assert {"matmul", "add"} <= {entry.op for entry in profile.entries if entry.kind == "kernel"}
    assert profile.result.tolist() == [[9] * 8] * 8 and "matmul" in repr(profile) and profile.elapsed > 0
    profile.save_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())


def test_copy_scopes_nest_and_name_the_users_line():
    x = ls.zeros((2, 3)).T
    with ls.copies.record() as outer, ls.copies.forbid():
        with pytest.raises(ValueError, match="^reshape: the call would copy 48 bytes"):
            ls.reshape(x, -1)
        with ls.copies.allow(), ls.copies.record() as inner:
            ls.capture(lambda: ls.reshape(x, -1))
            line = sys._getframe().f_lineno - 1
        ls.asarray(x, copy=True)
    ls.reshape(x, -1)
    assert (outer.count, [(copy.op, copy.location) for copy in inner.records]) == (
        2,
        [("reshape", f"{__file__}:{line}")],
    )
    with ls.copies.record() as report:
        for _ in range(3):
            ls.contiguous(x)
    assert [(copy.reason, copy.count) for copy in report.records] == [("not_contiguous", 3)]


def test_blocks_may_end_in_any_order():
    first, second = ls.copies.forbid(), ls.copies.forbid()
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    with pytest.raises(ValueError, match="forbidden"):
        ls.contiguous(ls.eye(2).T)
    second.__exit__(None, None, None)
    assert ls.contiguous(ls.eye(2).T).strides == (2, 1)


def test_parameters_are_a_mapping():
    parameters = train.Parameters({"b": ls.ones(1), "a": ls.ones((2, 2))})
    gradients = ls.sum(dict(parameters)["a"]).backward()
    assert [name for name, variable in parameters.items() if variable in gradients] == ["a"] and "b" in parameters
    assert list(parameters.filter(lambda _, variable: variable.ndim == 1)) == ["b"]
    assert repr(parameters) == "Parameters(a: [2, 2], b: [1])"


def test_printing():
    assert repr(ls.eye(2, dtype=ls.float32)) == "Array([[1., 0.],\n       [0., 1.]], dtype=float32, device='cpu:0')"
    assert repr(autograd.variable(ls.asarray(1.0))) == "Array(1., dtype=float64, device='cpu:0', requires_grad=True)"
    assert repr(ls.zeros((0, 3), dtype=ls.int8)) == "Array([], shape=(0, 3), dtype=int8, device='cpu:0')"


def test_deferred_checks(wgpu):
    x, index = ls.ones(3, device=wgpu), ls.asarray([7], device=wgpu)
    with ls.defer_checks():
        picked = x[index]
    with pytest.raises(IndexError, match="7"):
        picked.tolist()


def test_random_numbers_are_the_same_everywhere(device):
    def draws(on):
        generator = ls.Generator(2)
        weights = ls.rand((2, 5), generator, device=on)
        arrays = [weights, ls.randint(-3, 3, 4, generator, device=on), ls.randperm(6, generator, device=on)]
        return [x.digest() for x in [*arrays, ls.multinomial(weights, 2, generator)]]

    assert draws(device) == draws("cpu")


def ending(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-2:]


def test_a_gcn_ends_with_the_digests_of_the_rust_example(graph, examples, device):
    options = [graph, "--seed", "3", "--epochs", "50" if device.backend == "cpu" else "2", "--device"]
    want = ending(f"{examples}/train_gnn", *options, "cpu")
    assert "digest" in want[1] and ending(sys.executable, EXAMPLES / "train_gcn.py", *options, device.backend) == want


def test_pytorchs_gcn_learns_with_our_products(graph):
    assert float(ending(sys.executable, EXAMPLES / "torch_gcn.py", graph)[-1].split()[1]) > 0.8
