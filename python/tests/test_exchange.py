"""Memory that crosses the border: DLPack, the buffer protocol and pickles."""

import array
import copy
import ctypes
import gc
import hashlib
import io
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch

import lockstride as ls

DTYPES = [*ls.__array_namespace_info__().dtypes(), "float16"]


def address(x):
    return np.asarray(x).__array_interface__["data"][0]


def views(x):
    return [x, x.T, x[::-1, 1::2], x[1, 2, ...], x[:0], np.broadcast_to(x[0], (2, 4))]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("to_ours", "to_theirs"), [(ls.asarray, np.asarray), (ls.from_dlpack, np.from_dlpack)])
def test_numpy_shares_any_strides_both_ways(dtype, to_ours, to_theirs):
    for view in views(np.arange(12).reshape(3, 4).astype(dtype)):
        with ls.copies.record() as report:
            ours = to_ours(view, copy=False)
            back = to_theirs(ours, copy=False)
        assert (ours.dtype.name, ours.tolist(), report.count) == (dtype, view.tolist(), 0)
        assert (back.dtype, back.dtype.char, back.shape) == (view.dtype, view.dtype.char, view.shape)
        assert ours.is_read_only != view.flags.writeable and back.flags.writeable == view.flags.writeable
        if view.size:
            assert (address(back), back.strides) == (address(view), view.strides)


def test_torch_shares_writes_both_ways():
    theirs = torch.zeros(2, 3, dtype=torch.bfloat16)
    ours = ls.asarray(theirs.T, copy=False)
    ours[0] = 2
    torch.from_dlpack(ours)[2] = 5
    assert ours.dtype == ls.bfloat16 and theirs.tolist() == [[2, 0, 5]] * 2
    with pytest.raises(BufferError, match="bfloat16"):
        np.asarray(ours)


def test_copy_is_obeyed():
    theirs = np.zeros(3)
    for ours in (
        ls.asarray(theirs, copy=True),
        ls.from_dlpack(theirs, copy=True),
        ls.asarray(torch.from_numpy(theirs), copy=True),
    ):
        ours[0] = 1
        np.from_dlpack(ours, copy=True)[1] = np.array(ours)[1] = 1
        assert theirs.tolist() == [0, 0, 0] and ours.tolist() == [1, 0, 0]
    for call in (lambda: ls.asarray([1], copy=False), lambda: ls.asarray(theirs, dtype=ls.float32, copy=False)):
        with pytest.raises(ValueError, match="`copy` is False"):
            call()


def test_wgpu_copies_through_the_gate(wgpu):
    theirs = np.arange(4.0)
    with ls.copies.record() as report:
        ours = ls.asarray(theirs, device=wgpu)
        assert np.asarray(ours).tolist() == np.from_dlpack(ours, device="cpu").tolist() == [0, 1, 2, 3]
    assert (report.count, report.bytes) == (3, 96) and __file__ in repr(report)
    for error, call in [
        (ValueError, lambda: ls.asarray(theirs, device=wgpu, copy=False)),
        (ValueError, lambda: np.asarray(ours, copy=False)),
        (ValueError, lambda: ls.copies.forbid()(np.asarray)(ours)),
        (BufferError, lambda: ls.from_dlpack(theirs, device=wgpu, copy=False)),
        (BufferError, lambda: np.from_dlpack(ours, device="cpu", copy=False)),
        (BufferError, lambda: np.from_dlpack(ours)),
        (BufferError, lambda: memoryview(ours)),
    ]:
        with pytest.raises(error):
            call()


def test_read_only_memory_is_respected():
    ours = ls.asarray(b"\x01\x02")
    for write in (lambda: ours.__setitem__(0, 9), lambda: ours.__iadd__(1), lambda: ours.__setitem__([0], 9)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    with pytest.raises(BufferError, match="read-only"):
        ours.__dlpack__()
    with pytest.raises(TypeError):
        io.BytesIO(b"ab").readinto(ours)
    assert ours.tolist() == [1, 2] and not (+ours).is_read_only


def test_misaligned_memory_is_copied_or_refused():
    table = np.zeros(3, [("tag", "u1"), ("value", "f8")])
    table["value"] = [1.5, 2.5, 3.5]
    shifted = np.frombuffer(bytes(1) + table["value"].tobytes(), "f8", offset=1)
    for theirs, to_ours in [(table["value"], ls.asarray), (shifted, ls.asarray), (shifted, ls.from_dlpack)]:
        with ls.copies.record() as report:
            assert to_ours(theirs).tolist() == [1.5, 2.5, 3.5]
        assert report.count == 1 and "not aligned" in repr(report)
        with pytest.raises(ValueError, match="not aligned"):
            to_ours(theirs, copy=False)


def test_bools_must_be_0_or_1():
    for to_ours in (ls.asarray, ls.from_dlpack):
        with pytest.raises(ValueError, match="other than 0 and 1"):
            to_ours(np.array([0, 255], np.uint8).view(bool))


def test_a_write_that_ignores_the_read_only_mark_leaves_a_mapped_file_alone(tmp_path):
    ls.io.save_safetensors(tmp_path / "x.safetensors", {"x": ls.ones(2)})
    torch.from_dlpack(ls.io.map_safetensors(tmp_path / "x.safetensors")["x"]).add_(1)
    assert ls.io.load(tmp_path / "x.safetensors").tolist() == [1, 1]


def test_imports_may_overlap():
    theirs = np.arange(5000.0)
    want = theirs[1:] + theirs[:-1]
    later = ls.asarray(theirs[1:])
    later += ls.from_dlpack(theirs[:-1])
    np.testing.assert_array_equal(theirs[1:], want)


@pytest.mark.parametrize("to_ours", [ls.asarray, ls.from_dlpack])
def test_the_owner_is_freed_after_the_last_view_on_any_thread(to_ours):
    theirs = np.arange(4.0)
    watch, held = weakref.ref(theirs), [np.from_dlpack(to_ours(theirs)[1:])]
    del theirs
    gc.collect()
    assert watch() is not None and held[0].tolist() == [1, 2, 3]
    thread = threading.Thread(target=held.clear)
    thread.start()
    thread.join()
    ls.zeros(1)
    assert watch() is None


def test_our_memory_is_freed_by_a_consumer_without_the_gil_or_by_an_unused_capsule():
    def live():
        return ls.Device("cpu").memory_stats()["live"]

    gc.collect()
    before, capsules = live(), [ls.ones(1000).__dlpack__(max_version=version) for version in (None, (1, 0), (1, 0))]
    assert live() == before + 24000
    capsule, python = ctypes.py_object(capsules.pop()), ctypes.PyDLL(None)
    python.PyCapsule_GetPointer.restype = ctypes.c_void_p
    managed = python.PyCapsule_GetPointer(capsule, b"dltensor_versioned")
    python.PyCapsule_SetName(capsule, b"used_dltensor_versioned")
    # The deleter follows the version and the context. ctypes releases the GIL around its call.
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ctypes.c_void_p.from_address(managed + 16).value)(managed)
    del capsules, capsule
    assert live() == before


class Foreign:
    """Hides one of our arrays behind DLPack alone, as another library's would be."""

    def __init__(self, inner, is_old=False):
        self.inner, self.is_old = inner, is_old

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, **options):
        if self.is_old and options.keys() - {"stream"}:
            raise TypeError("unexpected keyword")
        self.options = options
        return self.inner.__dlpack__(**options)


def test_producers_from_before_version_1():
    x = ls.zeros(2)
    ls.from_dlpack(Foreign(x, is_old=True))[0] = 1
    assert x.tolist() == [1, 0]


def test_a_device_that_cannot_be_shared_is_asked_for_a_copy(wgpu):
    assert ls.from_dlpack(Foreign(ls.ones(2, device=wgpu)), device="cpu").tolist() == [1, 1]


def test_cuda_is_shared_with_a_stream_handshake(cuda):
    x = ls.reshape(ls.arange(12.0, device=cuda), (3, 4))
    producer = Foreign(x[::-1, 1:])
    ours = ls.from_dlpack(producer, copy=False)
    ours *= 2
    assert ours.device == cuda and producer.options["stream"] > 2 and x[0].tolist() == [0, 2, 4, 6]
    with pytest.raises(ValueError, match="no stream"):
        x.__dlpack__(stream=0)

    # A consumer on a stream of its own sees the work that was queued before the export.
    driver, context, stream = ctypes.CDLL("libcuda.so"), ctypes.c_void_p(), ctypes.c_void_p()
    assert not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), cuda.index)
    assert not driver.cuCtxPushCurrent_v2(context) and not driver.cuStreamCreate(ctypes.byref(stream), 1)
    capsule, python = (x[0] + 100).__dlpack__(stream=stream.value), ctypes.PyDLL(None)
    python.PyCapsule_GetPointer.restype = ctypes.c_void_p
    data = ctypes.c_void_p.from_address(python.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor"))
    seen = (ctypes.c_double * 4)()
    assert not driver.cuMemcpyDtoHAsync_v2(seen, data, ctypes.c_size_t(32), stream)
    assert not driver.cuStreamSynchronize(stream) and not driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    assert list(seen) == [100, 102, 104, 106]


def test_the_buffer_protocol():
    theirs = bytearray(4)
    ours = ls.asarray(theirs)
    with pytest.raises(BufferError):
        theirs.append(0)
    assert io.BytesIO(b"abcd").readinto(ours) == 4 and theirs == b"abcd"
    assert ls.asarray(array.array("h", [1, -2])).dtype == ls.int16 and ls.asarray(np.float32(2)).dtype == ls.float32
    matrix = ls.reshape(ours, (2, 2))
    assert hashlib.sha256(matrix).digest() == hashlib.sha256(b"abcd").digest() and bytes(matrix.T) == b"acbd"
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha256(matrix.T)


@pytest.mark.parametrize(
    "theirs",
    [
        np.zeros(2, ">f8"),
        np.zeros(2, complex),
        np.array(["a"]),
        np.array([None]),
        torch.zeros(2, dtype=torch.complex64),
        np.zeros((1,) * 9),
    ],
)
def test_what_cannot_be_imported_is_refused(theirs):
    with pytest.raises((TypeError, BufferError, ValueError), match="unsupported|limit"):
        ls.asarray(theirs)


def test_a_gradient_is_not_lost_at_the_border():
    x = ls.autograd.variable(ls.ones(2))
    for leave in (
        np.asarray,
        np.from_dlpack,
        pickle.dumps,
        lambda x: ls.zeros(2).__setitem__(..., x),
        lambda x: x.__iadd__(1),
    ):
        with pytest.raises(RuntimeError, match="detach"):
            leave(x)
    assert ls.sum(copy.copy(x * 2) + x).backward()[x].tolist() == [3, 3]


def test_pickles(device):
    x = ls.randn((3, 4), ls.Generator(1), device=device)
    for given in (x.T[::-1], x[0, 0], x[:0], x > 0, ls.astype(x, ls.bfloat16)):
        for back in (pickle.loads(pickle.dumps(given)), copy.deepcopy(given)):
            assert (back.digest(), back.device) == (given.digest(), device)
            assert not back.is_read_only
    sparse, generator = ls.sparse.from_dense(x).T, ls.Generator(3, draws=9)
    parameters = ls.train.Parameters({"x": x})
    back = pickle.loads(pickle.dumps([sparse, generator, device, ls.int8, parameters]))
    assert back[0].to_dense().digest() == x.T.digest() and repr(back[1]) == repr(generator)
    assert back[2] == device and back[3] is ls.int8 and back[4].digest() == parameters.digest()


def test_pickles_of_format_1_open():
    stored = (
        b"clockstride._exchange\nload_array\n(I%d\nC\x02\x01\xffclockstride\nint8\nclockstride\nint8\n(I2\ntVcpu:0\ntR."
    )
    assert pickle.loads(stored % 1).tolist() == [1, -1]
    with pytest.raises(ValueError, match="format 2"):
        pickle.loads(stored % 2)
