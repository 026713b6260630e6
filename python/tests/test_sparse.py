"""Sparse arrays, against SciPy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch

import lockstride as ls


def matrix(shape=(7, 5), seed=0):
    """Whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(seed)
    return rng.integers(1, 9, shape) * (rng.random(shape) < 0.4) * 1.0


@pytest.mark.parametrize(
    "kind", ["csr_array", "csc_array", "coo_array", "csr_matrix", "lil_matrix", "dia_array", "bsr_array"]
)
def test_every_format_of_scipy(kind):
    back = ls.sparse.from_scipy(getattr(scipy.sparse, kind)(matrix())).to_scipy()
    assert back.format == "csr" and back.has_canonical_format
    np.testing.assert_array_equal(back.toarray(), matrix())


def test_duplicates_disorder_and_other_ranks():
    messy = scipy.sparse.csr_array(([1.0, 2, 4], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    ours = ls.sparse.from_scipy(messy)
    messy.data[:] = 0
    assert (ours.nnz, ours.to_dense().tolist()) == (2, [[2, 0, 5], [0, 0, 0]])
    for shape in [(4,), (2, 3, 4), (0, 3)]:
        np.testing.assert_array_equal(
            ls.sparse.from_scipy(scipy.sparse.coo_array(matrix(shape))).to_scipy().toarray(), matrix(shape)
        )
    with pytest.raises(TypeError, match="ndarray"):
        ls.sparse.from_scipy(matrix())


@pytest.mark.filterwarnings("ignore:Sparse CS")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_every_layout_of_torch(layout):
    for dense in (matrix(), np.stack([matrix(), matrix()[::-1]] * 3).reshape(3, 2, 7, 5)):
        assert ls.sparse.from_torch(torch.tensor(dense).to_sparse(layout=layout)).to_dense().tolist() == dense.tolist()


def test_arithmetic(device):
    m, x = matrix(), matrix((5, 3), 1)
    a, y = ls.sparse.from_scipy(scipy.sparse.csr_array(m), device=device), ls.asarray(x, device=device)
    assert (a.shape, a.T.shape, a.dtype, a.device, a.nnz) == ((7, 5), (5, 7), ls.float64, device, np.count_nonzero(m))
    for got, want in [
        (a @ y, m @ x),
        (a @ ls.astype(y[:, 0], ls.int32), m @ x[:, 0]),
        (y.T @ a.T, x.T @ m.T),
        ((a.T @ a).to_dense(), m.T @ m),
        ((2 * a - a / 4 + -a * y[:, 0]).to_dense(), 1.75 * m - m * x[:, 0]),
        (a.sum(1), m.sum(1)),
        (a.stored_max(0, keepdims=True), m.max(0, keepdims=True)),
        (a.diagonal(1), m.diagonal(1)),
        (a.take(ls.asarray([2, 2, 0], device=device)).to_dense(), m[[2, 2, 0]]),
        (a.take(1, axis=1).to_dense(), m[:, 1]),
        (a.sampled_matmul(a @ y, y.T).to_dense(), (m @ x @ x.T) * (m != 0)),
        (a.matmul_reduce(y, "amax"), (m[:, :, None] * x).max(1)),
        (a.with_values(ls.stack([a.values()] * 2)) @ y, np.stack([m @ x] * 2)),
        (ls.sparse.block_diag([a, ls.sparse.eye(2, device=device)]).sum(), m.sum() + 2),
        (ls.sparse.stack([a, a.with_values(1)]).mT.to_dense(), np.stack([m.T, m.T != 0])),
    ]:
        assert got.device == device and got.tolist() == want.tolist()
    for got, want in [(a @ x, m @ x), (x.T @ a.T, x.T @ m.T)]:
        assert isinstance(got, np.ndarray) and got.tolist() == want.tolist()


MASK = np.arange(7) % 3 == 0
KEYS = [
    2,
    -1,
    (2, 3),
    (..., -2),
    np.s_[1:5],
    np.s_[::-2, 1:],
    np.s_[9:],
    [6, -7, 6],
    [],
    MASK,
    (MASK, 1),
    (..., [4, 0]),
]


@pytest.mark.parametrize(
    "key", [*KEYS, np.s_[5 : 0 : -(10**30)], np.array([1], np.uint64), np.array([-1], np.int8), np.int64(3)], ids=repr
)
def test_indexing_is_numpys(key):
    found = ls.sparse.from_dense(ls.asarray(matrix()))[key]
    found = found if matrix()[key].ndim == 0 else found.to_dense()
    assert (found.shape, found.tolist()) == (matrix()[key].shape, matrix()[key].tolist())


def test_a_slice_of_a_vast_array_keeps_its_gradient():
    values = ls.autograd.variable(ls.asarray([2.0, 3.0]))
    part = ls.sparse.from_coo(ls.asarray([[0, 4], [0, 2**39 + 1]]), values, (5, 2**40))[:, 1::2]
    assert (part.shape, part.indices().tolist()) == ((5, 2**39), [[4], [2**38]])
    assert ls.sum(part.values() ** 2).backward()[values].tolist() == [0, 6]


def test_what_a_sparse_array_refuses():
    a = ls.sparse.from_dense(ls.asarray(matrix((7, 5, 2))))
    for key in [7, -8, [7], [-8], (0, 0, 0, 0), None, True, MASK[1:], [[0]], (..., ...)]:
        with pytest.raises(IndexError):
            a[key]
    for key in [([0], [1]), (0, slice(None), [1])]:
        with pytest.raises(NotImplementedError, match="one vector at a time"):
            a[key]
    for use in [lambda: a == a.mT, lambda: bool(a), lambda: a[[0.5]]]:
        with pytest.raises(TypeError):
            use()
    assert repr(a) == f"SparseArray(shape=(7, 5, 2), nnz={a.nnz}, dtype=float64, device='cpu:0')"


@pytest.mark.parametrize("solver", ["cg", "gmres", "bicgstab", "bicg", "minres", "lsqr", "lsmr"])
def test_scipys_solvers_take_it_as_an_operator(solver):
    system = scipy.sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    want = np.linspace(0, 1, 50)
    found = getattr(scipy.sparse.linalg, solver)(ls.sparse.from_scipy(system), system @ want)[0]
    np.testing.assert_allclose(found, want, atol=1e-3)


def test_a_solver_gets_the_same_bits_on_every_device(device):
    system = scipy.sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(20, 20))
    solve = scipy.sparse.linalg.cg
    first, second = (solve(ls.sparse.from_scipy(system, device=on), np.arange(20.0))[0] for on in ("cpu", device))
    assert first.tobytes() == second.tobytes()


def test_files(tmp_path):
    a, x = ls.sparse.from_dense(ls.asarray(matrix())), ls.asarray([[1, 2], [2, 3]], dtype=ls.int8)
    ls.io.save_sparse_npz(tmp_path / "a.npz", a, format="csc")
    ls.io.save_mtx(tmp_path / "a.mtx", a)
    ls.io.save_mtx(tmp_path / "x.mtx", x, symmetry="symmetric")
    ls.io.save_npy(tmp_path / "x.npy", x)
    ls.io.save_npz(tmp_path / "x.npz", {"x": x, "t": x[0]})
    ls.io.save_safetensors(str(tmp_path / "x.safetensors"), {"x": x})
    np.testing.assert_array_equal(scipy.sparse.load_npz(tmp_path / "a.npz").toarray(), matrix())
    assert ls.io.load(tmp_path / "a.mtx").to_dense().digest() == a.to_dense().digest()
    assert list(ls.io.load_all(tmp_path / "x.npz")) == ["x", "t"]
    mapped = ls.io.map_safetensors(tmp_path / "x.safetensors")["x"]
    loaded = [
        ls.io.load(tmp_path / "x.npy"),
        ls.io.load(tmp_path / "x.npz", key="x"),
        ls.io.load(tmp_path / "x.mtx", dtype=ls.int8),
    ]
    assert mapped.is_read_only and {back.digest() for back in [mapped, *loaded]} == {x.digest()}
