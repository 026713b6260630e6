import os

import hypothesis
import numpy as np
import pytest

import lockstride as ls

# scikit-learn's array API mode needs it before SciPy is imported.
os.environ["SCIPY_ARRAY_API"] = "1"

# Examples are the same in every run. `scripts/test --deep` tries more of them.
hypothesis.settings.register_profile(
    "fixed",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=1000 if os.environ.get("LOCKSTRIDE_DEEP") else 40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("fixed")


def opened(backend):
    """The backend's first device. Its absence skips the test, unless LOCKSTRIDE_REQUIRE lists it."""
    try:
        return ls.Device(backend)
    except RuntimeError as why:
        if backend in os.environ.get("LOCKSTRIDE_REQUIRE", "").split(","):
            raise
        pytest.skip(str(why))


@pytest.fixture(params=["cpu", "wgpu", "cuda"])
def device(request):
    return opened(request.param)


@pytest.fixture
def wgpu():
    return opened("wgpu")


@pytest.fixture
def cuda():
    return opened("cuda")


@pytest.fixture
def examples():
    """The folder of the built Rust examples."""
    return os.environ.get("LOCKSTRIDE_EXAMPLES") or pytest.skip("LOCKSTRIDE_EXAMPLES is not set")


@pytest.fixture
def graph(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    pairs = np.argwhere(np.triu(rng.random((90, 90)) < np.where(labels == labels[:, None], 0.1, 0.005), 1)).T
    features = rng.random((90, 12)) < np.where(labels[:, None] == np.arange(12) % 3, 0.5, 0.15)
    parts = dict(zip(["train", "validation", "test"], np.split(np.arange(90), 3)))
    np.savez(tmp_path / "graph.npz", features=features, labels=labels, edges=np.hstack([pairs, pairs[::-1]]), **parts)
    return tmp_path / "graph.npz"
