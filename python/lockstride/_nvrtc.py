"""Loads the NVRTC that the extra `cuda` installs."""

import functools


@functools.cache
def load() -> None:
    """Opens the library by its full path, after which the CUDA backend finds it by name.

    The backend's own search goes by the environment, so it misses a virtual environment that was not activated.
    """
    # These take longer to import than the rest of the package.
    import ctypes
    import importlib.metadata

    for distribution in importlib.metadata.distributions(name="nvidia-cuda-nvrtc-cu12"):
        for file in distribution.files or []:
            if file.name in ("libnvrtc.so.12", "nvrtc64_120_0.dll"):
                ctypes.CDLL(str(file.locate()))
