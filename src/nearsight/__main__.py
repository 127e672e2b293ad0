"""The `nearsight` command, and `python -m nearsight`. It imports little until it can be stopped."""

import io
import os
import signal
import sys
import threading
from types import FrameType
from typing import NoReturn

_INTERRUPTED, _SECONDS_TO_STOP = 130, 2.0
_CLEAR_LINE_AND_SHOW_CURSOR = b"\r\x1b[K\x1b[?25h"


def main() -> None:
    """Run the command, and turn Ctrl-C at any moment into one line."""
    # Python drops an interrupt that lands in a destructor or a callback from C, and an import may
    # turn one into another error. So a timer ends the process if the interrupt itself does not.
    deadline = threading.Timer(_SECONDS_TO_STOP, _stop)

    def interrupt(number: int, frame: FrameType | None) -> None:
        if not deadline.is_alive():
            sys.stderr = io.StringIO()  # What goes wrong from here on is of no interest.
            deadline.start()
        raise KeyboardInterrupt

    try:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, interrupt)
        from nearsight.cli import main as run

        run()
    finally:
        if deadline.is_alive():
            _stop()


def _stop() -> NoReturn:
    """Leave at once. That is safe, since files are written whole and the journal is synced."""
    tidying = _CLEAR_LINE_AND_SHOW_CURSOR if os.isatty(2) else b""
    os.write(2, tidying + b"interrupted\n")
    os._exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
