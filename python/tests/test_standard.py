"""Holds the namespace to array-api-strict, on arrays and arguments that Hypothesis makes up."""

import inspect
import itertools
import math
import operator

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import assume, given, strategies as st
from hypothesis.extra import numpy as hnp

import lockstride as ls

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
FUNCTIONS = [name for name in strict.__all__ if inspect.isfunction(getattr(strict, name)) and "flags" not in name]
REFUSALS = (TypeError, ValueError, IndexError, OverflowError)


def parameters(function):
    return list(inspect.signature(function).parameters.values())


def elementwise(count):
    names = (name for name in FUNCTIONS if getattr(strict, name).__module__.endswith("_elementwise_functions"))
    return [name for name in names if len(parameters(getattr(strict, name))) == count and name != "imag"]


def converted(xp, given):
    if isinstance(given, np.ndarray):
        return xp.asarray(given.copy())
    if isinstance(given, np.dtype):
        return getattr(xp, given.name)
    return type(given)(converted(xp, item) for item in given) if isinstance(given, list | tuple) else given


def assert_same(got, want, ulps=0, zero_signs=True):
    if isinstance(want, list | tuple):
        assert isinstance(got, tuple) and len(got) == len(want)
        assert getattr(got, "_fields", None) == getattr(want, "_fields", None)
        for pair in zip(got, want):
            assert_same(*pair, ulps, zero_signs)
        return
    assert isinstance(got, ls.Array)
    got, want = np.from_dlpack(got), np.from_dlpack(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f" and ulps:
        limits = np.finfo(want.dtype)
        np.testing.assert_allclose(got, want, rtol=ulps * limits.eps, atol=ulps * limits.smallest_subnormal)
    else:
        np.testing.assert_array_equal(got, want)
    if want.dtype.kind == "f" and zero_signs:
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def compare(name, *arguments, ulps=0, zero_signs=True, **options):
    """Whatever the oracle accepts must give its result here. Returns whether it was accepted."""

    def call(xp):
        function = getattr(xp, name) if isinstance(name, str) else name
        return function(*converted(xp, arguments), **{key: converted(xp, value) for key, value in options.items()})

    try:
        want = call(strict)
    except REFUSALS:
        return False
    assert_same(call(ls), want, ulps, zero_signs)
    return True


def special(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = {
            limits.min,
            limits.max,
            *(value for value in (-7, -2, -1, 0, 1, 2, 3, 7, 9, 70) if value >= limits.min),
        }
        return np.array(sorted(values), dtype)
    sizes = [0, np.finfo(dtype).smallest_subnormal, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 20, np.finfo(dtype).max, math.inf]
    return np.array([math.nan, *sizes, *(-np.array(sizes))], dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures(name):
    theirs, ours = parameters(getattr(strict, name)), parameters(getattr(ls, name))
    assert [(one.name, one.kind) for one in ours[: len(theirs)]] == [(one.name, one.kind) for one in theirs]
    assert all(one.default is not one.empty for one in ours[len(theirs) :])
    for own, other in zip(ours, theirs):
        if isinstance(other.default, int | float | str | None):
            assert own.default == other.default
    assert getattr(ls, name).__doc__


def test_the_array_has_every_method():
    wanted = {name for name in vars(type(strict.zeros(1))) if name.endswith("__") or not name.startswith("_")}
    python = {"__annotations__", "__slots__", "__dict__", "__buffer__", "__release_buffer__", "__weakref__", "__hash__"}
    assert wanted - python - set(dir(ls.zeros(1))) == set()


@pytest.mark.parametrize("name", elementwise(1))
def test_special_values_of_one_operand(name):
    assert sum(compare(name, special(dtype), ulps=4, zero_signs=name != "sign") for dtype in DTYPES) > 0


def defined_for(name, x1, x2):
    """Leaves out the pairs for which the standard gives no result, or another than NumPy's."""
    keep = np.ones(x1.shape, bool)
    if "shift" in name or (name == "pow" and x2.dtype.kind == "i"):
        keep = x2 >= 0
    elif name == "floor_divide":
        keep = ~(np.isinf(x1) | np.isinf(x2))
    elif name == "nextafter" and x1.dtype != x2.dtype:
        keep[:] = False
    return x1[keep], x2[keep]


@pytest.mark.parametrize("name", elementwise(2))
def test_special_values_and_promotion_of_two_operands(name):
    accepted = 0
    for first, second in itertools.product(DTYPES, repeat=2):
        pairs = defined_for(name, *(part.ravel() for part in np.meshgrid(special(first), special(second))))
        # A result of logaddexp near 0 is the difference of larger terms, whose errors it keeps.
        accepted += compare(
            name, *pairs, ulps=16 if name == "logaddexp" else 4, zero_signs=name not in ("maximum", "minimum")
        )
    for dtype, number in itertools.product(DTYPES, [True, 2, 1.5]):
        x = defined_for(name, special(dtype), special(dtype))[0]
        accepted += compare(name, x, number, ulps=4) + compare(name, number, x, ulps=4)
    assert accepted > 0


def test_floor_division_of_infinities_follows_the_standard():
    inf = math.inf
    got = ls.asarray([inf, inf, -inf, -inf, 1, 1, -1, -1, inf]) // ls.asarray([2, -2, 2, -2, inf, -inf, inf, -inf, inf])
    assert_same(got, np.array([inf, -inf, -inf, inf, 0.0, -0.0, -0.0, 0.0, math.nan]))


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
        "lt",
        "le",
        "eq",
        "ne",
        "gt",
        "ge",
    ],
)
def test_operators(name):
    accepted = 0
    for form, (first, second) in itertools.product(("__{}__", "__i{}__"), itertools.product(DTYPES, repeat=2)):
        function = getattr(operator, form.format(name), None)
        x1, x2 = np.array([[5, 1, 3]] * 2, first), np.array([2, 1, 3], second)
        for pair in [(x1, x2), (x1, x2[0].item()), (x1[0, 0].item(), x2)] * bool(function):
            accepted += compare(function, *pair, ulps=4)
    assert accepted > 0


def test_dtype_functions():
    for first, second in itertools.product(DTYPES, repeat=2):
        ours, theirs = ([getattr(xp, name) for name in (first, second)] for xp in (ls, strict))
        assert ls.can_cast(*ours) == strict.can_cast(*theirs), (first, second)
        assert compare("astype", np.array([0, 1, 100], first), np.dtype(second))
        try:
            want = strict.result_type(*theirs)
        except TypeError:
            continue
        assert getattr(strict, ls.result_type(*ours).name) == want
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating", "numeric"]
    for name, kind in itertools.product(DTYPES, kinds):
        assert ls.isdtype(getattr(ls, name), kind) == strict.isdtype(getattr(strict, name), kind)
    for name in [*INTEGERS, *FLOATS, "float16"]:
        ours, theirs = (ls.finfo, np.finfo) if "float" in name else (ls.iinfo, np.iinfo)
        fields = vars(ours(getattr(ls, name)))
        assert fields == {**{key: getattr(theirs(name), key) for key in fields}, "dtype": getattr(ls, name)}
    assert list(ls.__array_namespace_info__().dtypes()) == DTYPES


def test_promotion_where_the_standard_is_silent():
    assert (ls.asarray([True]) * ls.asarray([2], dtype=ls.int8)).dtype == ls.int8
    assert (ls.asarray([1]) + ls.asarray([2], dtype=ls.float16)).dtype == ls.float16
    assert (ls.asarray([1]) / 2).tolist() == [0.5]
    assert ls.result_type(ls.float16, ls.bfloat16) == ls.float32
    with pytest.raises(TypeError, match="uint64"):
        ls.asarray([1]) + ls.asarray([1], dtype=ls.uint64)


def shapes(min_dims=0, min_side=0):
    return hnp.array_shapes(min_dims=min_dims, max_dims=4, min_side=min_side, max_side=3)


@st.composite
def arrays(draw, shape=None, dtypes=DTYPES):
    """Arrays of small whole numbers, whose sums are exact in any order, and some of which have a NaN."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    values = {"b": [False, True], "u": [0, 1, 2, 3], "i": [-2, -1, 0, 1, 2], "f": [-2.0, -1.0, 0.0, 1.0, 2.0]}[
        dtype.kind
    ]
    has_nan = dtype.kind == "f" and draw(st.integers(0, 3)) == 0
    return draw(
        hnp.arrays(
            dtype,
            shapes() if shape is None else shape,
            elements=st.sampled_from(values + [math.nan] * has_nan),
            fill=st.nothing(),
        )
    )


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1) if x.ndim else st.none()


def axes_of(x):
    return st.none() | axis_of(x) | hnp.valid_tuple_axes(x.ndim)


def like(x, shape):
    return arrays(shape, [x.dtype.name])


def indices(shape, size):
    return (
        hnp.arrays(st.sampled_from(INTEGERS[:4]), shape, elements=st.integers(-size, size - 1))
        if size
        else st.nothing()
    )


def resized(x, axis, size):
    return tuple(size if at == (axis or 0) % x.ndim else old for at, old in enumerate(x.shape))


SMALL = st.integers(-4, 4)
FLAG = st.booleans()
A_DTYPE = st.none() | st.sampled_from(DTYPES).map(np.dtype)

# For each function that takes an array first: given that array, strategies for its other arguments and for its options.
CALLS = {
    **dict.fromkeys(
        ["all", "any", "count_nonzero", "max", "mean", "min"], lambda x: ([], {"axis": axes_of(x), "keepdims": FLAG})
    ),
    **dict.fromkeys(["sum", "prod"], lambda x: ([], {"axis": axes_of(x), "keepdims": FLAG, "dtype": wider(x)})),
    **dict.fromkeys(["argmax", "argmin"], lambda x: ([], {"axis": st.none() | axis_of(x), "keepdims": FLAG})),
    **dict.fromkeys(
        ["cumulative_sum", "cumulative_prod"],
        lambda x: ([], {"axis": axis_of(x), "include_initial": FLAG, "dtype": wider(x)}),
    ),
    **dict.fromkeys(
        ["sort", "argsort"], lambda x: ([], {"axis": axis_of(x).filter(lambda at: at is not None), "descending": FLAG})
    ),
    **dict.fromkeys(["tril", "triu"], lambda x: ([], {"k": SMALL}) if x.ndim > 1 else ([st.nothing()], {})),
    **dict.fromkeys(["matrix_transpose", "nonzero"], lambda x: ([], {})),
    **dict.fromkeys(["zeros_like", "ones_like"], lambda x: ([], {"dtype": A_DTYPE})),
    "broadcast_arrays": lambda x: ([arrays(hnp.broadcastable_shapes(x.shape, max_dims=4, min_side=0))], {}),
    "broadcast_to": lambda x: ([shapes().map(lambda shape: shape + x.shape)], {}),
    "clip": lambda x: ([st.none() | SMALL | like(x, x.shape[1:]), st.none() | st.integers(3, 300)], {}),
    "diff": lambda x: (
        [],
        {
            "n": st.integers(1, 3),
            "axis": axis_of(x).filter(lambda at: at is not None),
            "append": st.none() | like(x, x.shape),
        },
    ),
    "expand_dims": lambda x: ([SMALL | st.lists(SMALL, max_size=2).map(tuple)], {}),
    "flip": lambda x: ([], {"axis": axes_of(x)}),
    "full_like": lambda x: ([st.sampled_from([True, 3])], {"dtype": A_DTYPE}),
    "matmul": lambda x: (
        [
            arrays(
                st.sampled_from([x.shape[-1:], (*x.shape[-1:], 2), (1, *x.shape[-1:], 3)]),
                [x.dtype.name, {"f": "float64", "i": "uint8"}.get(x.dtype.kind, "uint16")],
            )
        ],
        {},
    ),
    "moveaxis": lambda x: ([axis_of(x), axis_of(x)], {}),
    "permute_dims": lambda x: ([st.permutations(range(-x.ndim, 0)).map(tuple)], {}),
    "repeat": lambda x: (
        [st.integers(0, 3) | hnp.arrays("uint8", x.shape[:1], elements=st.integers(0, 3))],
        {"axis": st.sampled_from([None, 0]) if x.ndim else st.none()},
    ),
    "reshape": lambda x: (
        [st.permutations((*x.shape, 1)).map(tuple) | st.just((-1,))],
        {"copy": st.sampled_from([None, True])},
    ),
    "roll": lambda x: ([SMALL], {"axis": axes_of(x)}),
    "squeeze": lambda x: ([hnp.valid_tuple_axes(x.ndim)], {}),
    "take": lambda x: ([indices(st.integers(0, 4), x.shape[-1]) if x.ndim else st.nothing()], {"axis": st.just(-1)}),
    "take_along_axis": lambda x: (
        [indices(resized(x, 0, 2), x.shape[0]) if x.ndim else st.nothing()],
        {"axis": st.just(0)},
    ),
    "tensordot": lambda x: ([like(x, x.shape)], {"axes": st.sampled_from([0, x.ndim, ([0], [0]), ([-1], [-1])])}),
    "tile": lambda x: ([shapes()], {}),
    "unstack": lambda x: ([], {"axis": axis_of(x)}),
    "vecdot": lambda x: ([like(x, x.shape[-1:])], {}),
    "where": lambda x: ([arrays(x.shape[1:]), arrays(x.shape[2:]) | SMALL], {}),
}


def wider(x):
    """Dtypes to sum in, to which every cast of the elements is defined."""
    return st.none() | st.sampled_from(FLOATS if x.dtype.kind == "f" else INTEGERS + FLOATS).map(np.dtype)


@pytest.mark.parametrize("name", CALLS)
@given(data=st.data())
def test_functions_of_an_array(name, data):
    x = data.draw(arrays(dtypes=["bool"] if name == "where" else DTYPES))
    others, options = CALLS[name](x)
    assume(not (name in ("sort", "argsort") and np.isnan(x).any()))
    arguments = data.draw(st.tuples(*others))
    ulps = 4 if name == "mean" else 0
    assume(compare(name, x, *arguments, **data.draw(st.fixed_dictionaries(options)), ulps=ulps, zero_signs=False))


@pytest.mark.parametrize("name", ["var", "std"])
@given(x=arrays(dtypes=FLOATS), data=st.data(), correction=st.sampled_from([0, 1, 0.5, 2.0]), keepdims=FLAG)
def test_spreads(name, x, data, correction, keepdims):
    axis = data.draw(axes_of(x))
    if np.count_nonzero(np.ones(x.shape), axis=axis).max(initial=0) > correction:
        assert compare(name, x, axis=axis, correction=correction, keepdims=keepdims, ulps=32)
    else:
        assert ls.all(ls.isnan(getattr(ls, name)(ls.asarray(x), axis=axis, correction=correction)))


@given(x=arrays())
def test_sets(x):
    flat = x.ravel()
    values, first, counts = np.unique(flat, True, False, True, equal_nan=False)
    found = ls.unique_all(ls.asarray(x))
    assert_same(found.values, values, zero_signs=False)
    assert_same(found.counts, counts)
    assert_same(ls.unique_values(ls.asarray(x)), values, zero_signs=False)
    assert_same(ls.take(found.values, found.inverse_indices), x, zero_signs=False)
    assert sorted(found.indices.tolist()) == sorted(first.tolist())
    assert_same(ls.unique_counts(ls.asarray(x)).counts, counts)
    assert_same(ls.unique_inverse(ls.asarray(x)).inverse_indices, found.inverse_indices)


@given(x=arrays(), data=st.data())
def test_isin(x, data):
    others = data.draw(like(x, shapes()) | st.integers(0, 3))
    for invert in (False, True):
        assert_same(ls.isin(*converted(ls, (x, others)), invert=invert), np.asarray(np.isin(x, others, invert=invert)))


@given(x=arrays(st.integers(0, 9), INTEGERS + FLOATS), data=st.data(), side=st.sampled_from(["left", "right"]))
def test_searchsorted(x, data, side):
    values = data.draw(like(x, shapes()) | st.integers(0, 3))
    assert compare("searchsorted", np.sort(x), values, side=side)
    assert compare("searchsorted", x, values, side=side, sorter=np.argsort(x))


@pytest.mark.parametrize("name", ["concat", "stack"])
@given(x=arrays(), data=st.data())
def test_joins(name, x, data):
    others = data.draw(st.lists(like(x, x.shape) | arrays(x.shape), max_size=2))
    axis = data.draw(SMALL | st.none() if name == "concat" else SMALL)
    assume(compare(name, [x, *others], axis=axis))


@given(shape=shapes(), dtype=A_DTYPE, data=st.data())
def test_creation(shape, dtype, data):
    assert compare("zeros", shape, dtype=dtype) and compare("ones", shape, dtype=dtype)
    for value in (True, 7, -0.0, math.nan):
        assert compare("full", shape, value)
    assert compare(
        "eye", *data.draw(st.lists(st.integers(0, 4), min_size=1, max_size=2)), k=data.draw(SMALL), dtype=dtype
    )
    x = data.draw(arrays(shape))
    assert compare("asarray", x.tolist()) and compare("asarray", x.tolist(), dtype=x.dtype)
    assert ls.empty(shape).shape == ls.empty_like(ls.asarray(x)).shape == shape
    vectors = data.draw(st.lists(like(x, st.integers(0, 3)), max_size=3))
    assert compare("meshgrid", *vectors, indexing=data.draw(st.sampled_from(["xy", "ij"]))) or x.dtype == bool
    assert ls.broadcast_shapes(shape, (1,) * 5, shape[1:]) == np.broadcast_shapes(shape, (1,) * 5)


@given(start=st.integers(0, 99), stop=st.integers(0, 99), step=SMALL.filter(bool), dtype=st.sampled_from(DTYPES[1:]))
def test_ranges(start, stop, step, dtype):
    assert_same(ls.arange(start, stop, step, dtype=getattr(ls, dtype)), np.array(range(start, stop, step), dtype))
    assert compare("arange", stop) and compare("arange", start / 4, stop, step / 2)
    for endpoint in (True, False):
        assert compare("linspace", start + 1, stop + 1, abs(step) - 1, endpoint=endpoint, ulps=256)
    assert ls.arange(2**63 - 3, 2**63 - 1).tolist() == [2**63 - 3, 2**63 - 2]


@st.composite
def keys(draw, shape):
    """NumPy's indices: integers, slices, new axes, masks and index arrays, with at most one ellipsis."""
    items, at, ellipsis = [], 0, draw(st.integers(0, 8))
    while at < len(shape) and draw(st.integers(0, 7)):
        size = shape[at]
        if len(items) == ellipsis:
            items.append(...)
            at += draw(st.integers(1, len(shape) - at))
            continue
        numbers = indices(st.sampled_from([(), (2,), (3, 1)]), size)
        masks = hnp.arrays(bool, st.sampled_from([(), shape[at : at + 1], shape[at : at + 2]]))
        item = draw(st.slices(size) | st.none() | masks | numbers | numbers.map(np.ndarray.tolist))
        items.append(item)
        at += 0 if item is None else item.ndim if getattr(item, "dtype", None) == bool else 1
    assume(at == len(shape) or not any(item is ... for item in items))
    return tuple(items)


@given(shape=shapes(), data=st.data())
def test_indexing_is_numpys(shape, data):
    x, key = np.arange(math.prod(shape)).reshape(shape), data.draw(keys(shape))
    ours, own_key = ls.asarray(x, copy=True), converted(ls, key)
    try:
        want = np.asarray(x[key])
    except IndexError:
        with pytest.raises((IndexError, ValueError)):
            ours[own_key]
        return
    assume(want.ndim + sum(item is None for item in key) <= 7)
    assert_same(ours[own_key], want)
    for value in (-1, np.array(-2 - np.arange(want.size).reshape(want.shape))):
        x[key] = value
        ours[own_key] = converted(ls, value)
        assert_same(ours, x)


def test_extremes():
    x = ls.ones((2, 3))
    for shape in [(0,), (2, 0), (0, 0)]:
        assert x[ls.zeros(shape, dtype=ls.bool)].shape == (0, *x.shape[len(shape) :])
        x[ls.zeros(shape, dtype=ls.bool)] = 5
    assert ls.eye(2, k=2**63).tolist() == [[0, 0]] * 2 and ls.tril(x, k=2**63).tolist() == [[1] * 3] * 2
    assert ls.full(2, x[0, 0] / 4).tolist() == [0.25] * 2 and f"{x[0, 0]:.2f}" == "1.00"
    assert ls.asarray([1, 2**63]).dtype == ls.uint64 and ls.arange(1, 0, 5e-324).size == 0
    # NumPy ignores `append` for the order 0, and the standard does not.
    assert ls.diff(x, n=0, append=x).shape == (2, 6) and ls.diff(x, n=0).shape == (2, 3)
    with pytest.raises(IndexError):
        x[ls.asarray([2**64 - 1])]


def test_views_stay_views(device):
    x = ls.reshape(ls.arange(24, device=device), (2, 3, 4))
    with ls.copies.record() as report:
        views = [
            x[1, ::-2, None],
            x.mT,
            ls.flip(x),
            ls.moveaxis(x, 0, -1),
            ls.reshape(x[..., :2], (6, 2)),
            *ls.unstack(x),
        ]
        views += [ls.broadcast_to(x, (5, 2, 3, 4)), ls.squeeze(ls.expand_dims(x, 1), 1), ls.asarray(x), ls.diagonal(x)]
    x[...] = -1
    assert report.count == 0 and all(set(np.ravel(view.tolist())) == {-1} for view in views)
    with pytest.raises(ValueError, match="cannot be viewed"):
        ls.reshape(x.mT, -1, copy=False)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (IndexError, "3", lambda x: x[3]),
        (IndexError, "2 dimensions", lambda x: x[0, 0]),
        (IndexError, "float", lambda x: x[x]),
        (IndexError, "0.5", lambda x: x[0.5]),
        (IndexError, "out of range", lambda x: x[2**70]),
        (IndexError, "7", lambda x: x[[7]]),
        (IndexError, "mask", lambda x: x[[True]]),
        (IndexError, "axis 1", lambda x: ls.sum(x, axis=1)),
        (ValueError, r"\[3\].*\[2\]", lambda x: x + x[:2]),
        (ValueError, "ragged", lambda x: ls.asarray([[1], [2, 3]])),
        (ValueError, "ragged", lambda x: ls.asarray([[], 1])),
        (ValueError, "ragged", lambda x: ls.asarray([1, []])),
        (ValueError, "3 elements", bool),
        (ValueError, "negative", lambda x: ls.zeros((2, -1))),
        (ValueError, "tpu", lambda x: x.to_device("tpu")),
        (ValueError, "zero", lambda x: x[::0]),
        (TypeError, "complex", lambda x: ls.asarray(1j)),
        (TypeError, "str", lambda x: ls.asarray(["a"])),
        (TypeError, "float32", lambda x: ls.zeros(1, dtype="float32")),
        (TypeError, "ndarray", lambda x: x == np.ones(3)),
        (TypeError, "NumPy", lambda x: np.ones(3) + x),
        (TypeError, "astype", lambda x: operator.setitem(ls.arange(3), ..., x)),
        (TypeError, "int64", lambda x: operator.itruediv(ls.arange(3), 2)),
        (TypeError, "length", lambda x: iter(x[0])),
        (OverflowError, "300", lambda x: ls.asarray([300], dtype=ls.uint8)),
        (MemoryError, "bytes", lambda x: ls.zeros(2**59)),
        (FileNotFoundError, "absent.npy", lambda x: ls.io.load("absent.npy")),
    ],
)
def test_errors_are_the_usual_classes(error, words, call):
    with pytest.raises(error, match=words):
        call(ls.ones(3))
