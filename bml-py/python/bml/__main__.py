"""The `bml` command."""

import os
import signal
import sys

from . import _native


def _undo_start_up() -> None:
    """Takes back what Python changed in the process, which the ranks would inherit."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)

    # In the C locale, Python exports a LC_CTYPE of its own.
    try:
        with open("/proc/self/environ", "rb") as file:
            given = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
    except OSError:
        return
    if b"LC_CTYPE" in given:
        os.environb[b"LC_CTYPE"] = given[b"LC_CTYPE"]
    else:
        os.environb.pop(b"LC_CTYPE", None)


def main() -> int:
    """Runs the command line, and gives the exit status."""
    _undo_start_up()
    arguments = sys.argv[1:]
    # Whatever came before the arguments, be it the script or `-m bml`, starts the command again.
    program = [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(arguments)]]
    return _native._command(program, arguments)


if __name__ == "__main__":
    sys.exit(main())
