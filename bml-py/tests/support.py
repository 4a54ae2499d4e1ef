"""Ways to run several ranks: as threads, which is quick, and as processes."""

import inspect
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import bml

# Longer than a message that is sent before its receive is posted.
LARGE = 32 << 20


def in_threads(size, function, params=None):
    """Gives what `function(job)` returns on each rank. Ranks that kept the GIL would hang."""
    parts, barrier = [b""] * size, threading.Barrier(size)

    def rank_main(rank):
        def all_gather(own):
            parts[rank] = own
            barrier.wait()
            gathered = list(parts)
            barrier.wait()
            return gathered

        with bml.Job.from_all_gather(rank, size, all_gather, params) as job:
            result = function(job)
            with job.context("end of test") as everyone:
                everyone.barrier()
            return result

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(rank_main, rank) for rank in range(size)]
    errors = [error for future in futures if (error := future.exception())]
    if errors:
        raise BaseExceptionGroup("ranks failed", errors)
    return [future.result() for future in futures]


def python(function):
    """The command that runs a function's body as a program, with `bml` imported."""
    body = textwrap.dedent(inspect.getsource(function).split("\n", 1)[1])
    return [sys.executable, "-c", f"import bml\n{body}"]


def run(command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
    return done


def command(*words):
    return [sys.executable, "-m", "bml", *words]


def in_processes(size, function, *options, status=0):
    return run(command("run", "-n", str(size), *options, "--", *python(function)), status)


def eventually(condition):
    """The scenario's time limit bounds the wait."""
    while not condition():
        time.sleep(0.005)
