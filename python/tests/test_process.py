"""The package as part of a process: imports, threads, signals, forks and the command."""

import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import lockstride as ls


def run(code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=120, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_importing_it_imports_no_other_library_and_starts_no_thread():
    code = """
        import os, sys, lockstride
        print({"torch", "numpy", "scipy"} & set(sys.modules), len(os.listdir("/proc/self/task")))
    """
    assert run(code) == "set() 1"


def test_threads_share_arrays(device):
    total = ls.zeros(8, dtype=ls.int32, device=device)

    def add(_):
        total.__iadd__(1)
        return len(set(total.tolist())) == 1

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(add, range(40)))
    assert total.tolist() == [40] * 8


def test_the_gil_is_released():
    x, ticks, is_done = ls.broadcast_to(ls.ones(1), (2**27,)), [], threading.Event()

    def tick():
        while not is_done.wait(0.001):
            ticks.append(None)

    # With so long an interval, the other thread runs only while this one has released the GIL.
    interval, thread = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)
    try:
        thread.start()
        ticks.clear()
        ls.sum(x)
        during = len(ticks)
    finally:
        is_done.set()
        sys.setswitchinterval(interval)
        thread.join()
    assert during > 0


def test_ctrl_c_stops_a_call_between_its_launches():
    # The call would take hours.
    code = """
        import os, signal, threading, lockstride as ls
        # A shell starts a job in the background with this signal ignored, and Python then leaves it so.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = ls.broadcast_to(ls.ones((1, 1, 1, 8)), (1, 1, 2**20, 8))
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            ls.nn.scaled_dot_product_attention(x, x, x)
        except KeyboardInterrupt:
            print(int(ls.sum(ls.arange(5))))
    """
    assert run(code) == "10"


def test_a_handler_of_the_users_runs_after_the_call():
    # Inside the call, the handler's thread could not get the device.
    code = """
        import os, signal, threading, lockstride as ls
        x, worker = ls.broadcast_to(ls.ones((1, 1, 1, 8)), (1, 1, 2**12, 8)), threading.Thread(target=lambda: ls.ones(1))
        signal.signal(signal.SIGINT, lambda *_: (worker.start(), worker.join(), print("handled")))
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        while worker.ident is None:
            ls.nn.scaled_dot_product_attention(x, x, x)
    """
    assert run(code) == "handled"


def test_a_forked_child_has_the_cpu():
    # One thread forks while the main one is inside long calls, which take the GIL to look for signals.
    code = """
        import multiprocessing, threading, lockstride as ls
        x, long = ls.arange(100_000), ls.broadcast_to(ls.ones((1, 1, 1, 8)), (1, 1, 2**12, 8))
        def total(step):
            return ls.sum(x[::step])
        def fork():
            for _ in range(3):
                with multiprocessing.get_context("fork").Pool(2) as pool:
                    print([int(sum) for sum in pool.map(total, [1, 2])])
        thread = threading.Thread(target=fork)
        thread.start()
        while thread.is_alive():
            ls.nn.scaled_dot_product_attention(long, long, long)
    """
    assert run(code).splitlines() == ["[4999950000, 2499950000]"] * 3


@pytest.mark.parametrize("backend", ["wgpu", "cuda"])
def test_a_forked_child_refuses_the_gpu(backend, request):
    request.getfixturevalue(backend)
    code = f"""
        import os, lockstride as ls
        x = ls.ones(3, device="{backend}")
        if os.fork() == 0:
            try:
                x + 1
            except RuntimeError as why:
                print("spawn" in str(why))
        else:
            print(os.wait()[1], (x + 1).tolist())
    """
    assert run(code).splitlines() == ["True", "0 [2.0, 2.0, 2.0]"]


def test_the_command():
    def command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "lockstride", *arguments], capture_output=True, text=True, check=False
        )

    assert command("--version").stdout == f"lockstride {ls.__version__}\n"
    done = command("conform", "--device", "cpu", "--suite", "sparse", "--filter", "bmm/f64/3x")
    assert done.returncode == 0 and " 0 failed" in done.stdout
    assert command("run", "absent.jsonl").returncode == 2
