"""The `lockstride` command."""

import signal
import sys

from . import _core, _nvrtc


def main() -> None:
    # The command never returns to Python before it ends, so Ctrl-C must end the process as it would any other.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _nvrtc.load()
    sys.exit(_core.run_command(["lockstride", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
