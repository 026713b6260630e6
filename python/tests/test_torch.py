"""`lockstride.torch`, against PyTorch's dense ops and its `gradcheck`."""

import gc
import weakref

import pytest
import torch
from torch.autograd import gradcheck

import lockstride as ls
import lockstride.torch as lt

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|invariant)")

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    lt.clear_cache()


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64, requires_grad=True)


def batch():
    """Three matrices with equally many entries, as the compressed layouts need."""
    mask = torch.rand(4, 5) < 0.5
    return (torch.rand(3, 4, 5, dtype=torch.float64) + 1) * torch.stack([mask, mask.flip(0), mask.flip(1)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_and_both_gradients(layout):
    dense, x, y = batch().requires_grad_(), rand(3, 5, 2), rand(2, 4)
    for ours, theirs in [
        (lambda a: lt.bmm(a, x), lambda a: torch.bmm(a, x)),
        (lambda a: lt.matmul(a, x[0, :, 0]), lambda a: a @ x[0, :, 0]),
        (lambda a: lt.matmul(y, a), lambda a: y @ a),
        (lambda a: lt.bmm(lt.prepare(a), x), lambda a: a @ x),
    ]:
        a = dense.detach().to_sparse(layout=layout).requires_grad_()
        got, want = ours(a), theirs(dense)
        torch.testing.assert_close(got, want)
        seed = torch.rand_like(want)
        got = torch.autograd.grad(got, [a, x, y], seed, materialize_grads=True)
        want = torch.autograd.grad(want, [dense, x, y], seed, materialize_grads=True)
        assert got[0].layout == layout
        torch.testing.assert_close([got[0].to_dense(), *got[1:]], [want[0] * (dense != 0), *want[1:]])


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_gradcheck_of_products(has_duplicates):
    indices = torch.tensor([[1, 0, 1, 0, 0], [2, 0, 1, 1, 0], [0, 1, 3, 2, 1 if has_duplicates else 3]])

    def product(values, x):
        return lt.bmm(torch.sparse_coo_tensor(indices, values, (2, 3, 4)).transpose(1, 2), x)

    assert gradcheck(product, (rand(5), rand(2, 3, 2)))
    pattern = lt.prepare(torch.sparse_coo_tensor(indices, torch.ones(5), (2, 3, 4)))
    assert gradcheck(lambda values, x: lt.bmm(pattern.with_values(values), x), (rand(5), rand(2, 4, 2)))
    constant = batch().to_sparse()
    for x in (rand(3, 5, 2), rand(1, 5, 2), rand(5)):
        assert gradcheck(lambda x: lt.matmul(constant, x), (x,))
    assert gradcheck(lt.matmul, (rand(2, 3, 4), rand(4, 2)))
    assert gradcheck(lt.bmm, (batch().to_sparse().requires_grad_(), rand(3, 5, 2)), masked=True)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
def test_scatter_reduce(reduce, include_self):
    index, inputs = torch.tensor([[0, 0, 2], [1, 1, 1]]), (rand(2, 4), rand(2, 3))

    def call(library):
        return lambda x, source: library.scatter_reduce(x, 1, index, source, reduce, include_self=include_self)

    torch.testing.assert_close(call(lt)(*inputs), call(torch)(*inputs))
    assert gradcheck(call(lt), inputs)


def test_index_add():
    index, inputs = torch.tensor([2, 0, 2]), (rand(2, 4), rand(2, 3))
    torch.testing.assert_close(
        *(library.index_add(inputs[0], -1, index, inputs[1], alpha=3) for library in (lt, torch))
    )
    assert gradcheck(lambda x, source: lt.index_add(x, -1, index, source, alpha=3), inputs)


def sorts(call):
    """Whether the call builds a pattern."""
    return any(entry.op == "from_coo" for entry in ls.profile(call).entries)


def test_a_pattern_is_compressed_once():
    a, x = batch().to_sparse(), rand(3, 4, 2).detach()
    transposed = a.transpose(1, 2)
    assert sorts(lambda: lt.bmm(transposed, x))
    assert {entry.op for entry in ls.profile(lambda: lt.bmm(transposed, x)).entries} == {"matmul"}
    # The first new tensor on the pattern works out where its values go.
    lt.bmm(a.transpose(1, 2), x)
    assert not sorts(lambda: lt.bmm((a * 2).transpose(1, 2), x))
    lt.clear_cache()
    assert sorts(lambda: lt.bmm(transposed, x))


def test_new_values_have_the_bits_of_a_new_pattern():
    indices, x = torch.randint(0, 3, (2, 3000)), rand(3, 2).detach()
    first, second = (torch.sparse_coo_tensor(indices, torch.randn(3000, dtype=torch.float64), (3, 3)) for _ in range(2))
    lt.matmul(first, x)
    reused = lt.matmul(second, x)
    lt.clear_cache()
    assert torch.equal(reused, lt.matmul(second, x))


def test_writes_are_noticed():
    indices, values, x = torch.tensor([[0, 1], [0, 1]]), torch.ones(2), torch.tensor([1.0, 10.0])
    a = torch.sparse_coo_tensor(indices, values, (2, 2))
    prepared = lt.prepare(a)
    assert lt.matmul(a, x).tolist() == [1, 10]
    a.mul_(2)
    assert lt.matmul(a, x).tolist() == [2, 20] and lt.matmul(prepared, x).tolist() == [1, 10]

    # A new tensor over the old storages is read anew.
    indices[1], values[:] = torch.tensor([1, 0]), 3
    assert lt.matmul(torch.sparse_coo_tensor(indices, values, (2, 2)), x).tolist() == [30, 3]
    # So are learned values, which an optimiser writes through their own tensor.
    learned = torch.sparse_coo_tensor(indices, values.requires_grad_(), (2, 2))
    lt.matmul(learned, x)
    values.data.fill_(5)
    assert lt.matmul(learned, x).tolist() == lt.matmul(learned.detach(), x).tolist() == [50, 5]
    with torch.inference_mode():
        assert lt.matmul(torch.eye(2).to_sparse(), x).tolist() == [1, 10]


def test_an_optimiser_may_change_a_sparse_parameters_entries():
    a = torch.nn.Parameter(torch.sparse_coo_tensor([[1, 0, 1], [2, 1, 0]], [1.0, 2, 3], (2, 3)))
    lt.matmul(a, torch.ones(3, 2)).sum().backward()
    torch.optim.SGD([a], 0.1).step()
    assert torch.equal(lt.matmul(a, torch.eye(3)), a.to_dense())


def test_other_derivatives_are_refused():
    a, x = torch.eye(2).double().to_sparse(), rand(2, 2)
    with pytest.raises(NotImplementedError, match="second"):
        torch.autograd.grad(lt.matmul(a, x).sum(), x, create_graph=True)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward"):
        lt.matmul(a, torch.autograd.forward_ad.make_dual(x.detach(), x.detach()))


def test_a_loss_keeps_no_activation_after_backward():
    def live():
        return ls.Device("cpu").memory_stats()["live"]

    a, x = torch.eye(8).double().to_sparse().requires_grad_(), rand(8, 10_000)
    gc.collect()
    before, loss = live(), lt.matmul(a, lt.matmul(a, x * 1)).sum()
    loss.backward()
    assert live() - before < x.nbytes / 2


def test_a_write_to_what_a_gradient_needs_is_an_error():
    a, x = batch().to_sparse(), rand(3, 5, 2) + 1
    constant, learned = lt.bmm(a, x).relu_(), lt.bmm(a.clone().requires_grad_(), x)
    x.mul_(2)
    constant.sum().backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="inplace"):
        learned.sum().backward()


def test_the_cache_keeps_no_tensor_alive():
    a, x = batch().to_sparse(), rand(3, 5, 2)
    watches = [weakref.ref(tensor) for tensor in (a, x)]
    lt.bmm(a, x).sum().backward()
    del a, x
    gc.collect()
    assert [watch() for watch in watches] == [None, None]


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "batches", lambda a: lt.bmm(a, rand(2, 5, 2))),
        (ValueError, "4", lambda a: lt.bmm(a, rand(3, 4, 2))),
        (TypeError, "float32", lambda a: lt.bmm(a, torch.ones(3, 5, 2))),
        (TypeError, "layout", lambda a: lt.prepare(a.to_dense())),
        (NotImplementedError, "one factor", lambda a: lt.matmul(a, a.transpose(1, 2))),
        (NotImplementedError, "dense dimensions", lambda a: lt.prepare(a.to_dense().to_sparse(2))),
        (IndexError, "9", lambda a: lt.prepare(torch.sparse_coo_tensor([[9]], [1.0], (2,), check_invariants=False))),
    ],
)
def test_errors(error, words, call):
    with pytest.raises(error, match=words):
        call(batch().to_sparse())
