"""Signals, exits and forks."""

import os
import signal
import subprocess
import threading

import pytest
from support import LARGE, in_processes, in_threads, python, run

import bml


class Interrupted(Exception):
    pass


@pytest.fixture
def interrupt():
    """Runs a call that never ends by itself, and expects a signal handler's exception from it."""

    def handler(*_):
        raise Interrupted

    def interrupt(call):
        with pytest.raises(Interrupted):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            call()

    before = signal.signal(signal.SIGINT, handler)
    yield interrupt
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_interrupts_an_endpoints_waits(interrupt):
    a, b = bml.Endpoint(), bml.Endpoint()
    to_b = a.add_peer(b.card)
    request = a.irecv(tag=1)
    for call in (a.recv, lambda: a.recv(bytearray(9)), a.probe, a.next_event, request.wait):
        interrupt(call)
    b.send(b"still there", b.add_peer(a.card), 1)
    assert request.wait().data == b"still there"

    send = a.isend(bytes(LARGE), to_b)
    interrupt(lambda: a.send(bytes(LARGE), to_b, timeout=1000))
    interrupt(lambda: a.send(bytes(LARGE), to_b))
    interrupt(a.flush)
    interrupt(a.close)
    assert not send.done()
    b.close()
    with pytest.raises(bml.UnconfirmedError):
        a.close()


def test_a_message_that_comes_just_after_ctrl_c_is_not_lost(pair):
    a, to_b, b, _ = pair
    is_waiting = threading.Event()

    def handler(*_):
        raise Interrupted

    def interrupt_then_send():
        is_waiting.wait()
        # To this thread, so that the receiver is not woken by it.
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        a.send(b"kept", to_b)

    before = signal.signal(signal.SIGUSR1, handler)
    thread = threading.Timer(0.02, interrupt_then_send)
    thread.start()
    with pytest.raises(Interrupted):
        is_waiting.set()
        b.recv()
    thread.join()
    signal.signal(signal.SIGUSR1, before)
    assert b.recv(timeout=60).data == b"kept"


def test_an_exit_status_from_inside_a_function_is_a_failure(pair):
    def program():
        import sys

        def main():
            endpoint = bml.Endpoint()
            peer = endpoint.add_peer(sys.stdin.buffer.read())
            endpoint.send(b"", peer)
            endpoint.flush()
            sys.exit(3)

        main()

    a = pair[0]
    assert subprocess.run(python(program), input=a.card).returncode == 3
    with pytest.raises(bml.PeerFailedError):
        a.recv(source=a.recv().source)


def test_ctrl_c_interrupts_a_collective_and_the_others_are_told():
    def program():
        import os
        import signal
        import threading

        job = bml.Job()
        if job.rank == 1:
            job.recv()
        try:
            if job.rank == 0:
                threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
                job.all_reduce(bytearray(8))
            job.barrier()
        except (KeyboardInterrupt, bml.Error) as error:
            os.write(1, f"{job.rank} {type(error).__name__}\n".encode())
        if job.rank == 0:
            job.send(b"", 1)

    lines = sorted(in_processes(2, program).stdout.splitlines())
    assert lines[0] == "0 KeyboardInterrupt"
    assert lines[1] in ("1 RevokedError", "1 PeerClosedError")


def test_ctrl_c_interrupts_a_start_that_waits_for_a_rank():
    def program():
        import os
        import signal
        import threading

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        bml.Job({"bml_boot_timeout": "1000s"})

    job = {"BML_RANK": "0", "BML_SIZE": "2", "BML_ROOT": "127.0.0.1:7411", "BML_JOB_KEY": "k" * 32}
    assert "KeyboardInterrupt" in run(python(program), -signal.SIGINT, env=os.environ | job).stderr


def test_an_exception_from_the_all_gather_comes_through():
    with pytest.raises(ZeroDivisionError):
        bml.Job.from_all_gather(0, 2, lambda _: 1 / 0)
    with pytest.raises(bml.LaunchError):
        bml.Job.from_all_gather(0, 2, lambda own: [own])


def test_what_was_sent_is_delivered_at_exit_and_traffic_is_shown():
    def program():
        import time

        job = bml.Job()
        if job.rank == 0:
            for tag in range(1000):
                job.send(b"small", 1, tag)
            bml.held = job.isend(b"h" * (16 << 20), 1)
            job.isend(b"d" * (16 << 20), 1)
        else:
            time.sleep(0.3)
            assert [job.recv().tag for _ in range(1000)] == list(range(1000))
            assert [job.recv().data, job.recv().data] == [it * (16 << 20) for it in (b"h", b"d")]
            print("all arrived")

    done = in_processes(2, program, "--mca", "bml_show_traffic", "1", "--mca", "btl", "tcp,self")
    assert "all arrived" in done.stdout
    assert "traffic" in done.stderr and "tcp" in done.stderr


def test_an_uncaught_exception_reaches_peers_as_a_failure(pair):
    def program():
        import sys

        endpoint = bml.Endpoint()
        peer = endpoint.add_peer(sys.stdin.buffer.read())
        endpoint.send(b"", peer)
        endpoint.flush()
        raise KeyError

    a = pair[0]
    assert subprocess.run(python(program), input=a.card, capture_output=True).returncode == 1
    with pytest.raises(bml.PeerFailedError):
        a.recv(source=a.recv().source)


def test_the_interpreter_exits_cleanly_with_everything_pending():
    def program():
        import asyncio
        import contextlib
        import itertools
        import threading

        job = bml.Job()
        other, busy = 1 - job.rank, threading.Event()
        never = job.context("never")
        pending = [job.irecv(bytearray(100), tag=1), job.inext_event(), job.iprobe(tag=1)]
        pending[0].add_done_callback(id)

        def again(_):
            busy.set()
            job.irecv(tag=2).add_done_callback(lambda it: threading.Thread(target=id, args=[it]))

        def chatter():
            for _ in itertools.count():
                job.irecv(bytearray(1 << 16), other, 3).add_done_callback(again)
                job.send(bytes(1 << 16), other, 3)
                job.all_reduce(bytearray(8))

        async def receive():
            await job.irecv(tag=1)

        def quietly(call):
            with contextlib.suppress(bml.Error):
                call()

        stuck = never.barrier if job.rank else never.recv
        for call in (chatter, stuck, lambda: asyncio.run(receive())):
            threading.Thread(target=quietly, args=[call], daemon=True).start()
        busy.wait()
        job.context("end").barrier()

    for _ in range(3):
        errors = in_processes(2, program).stderr.splitlines()
        assert [line for line in errors if not line.startswith("bml: ")] == []


def test_forked_workers_neither_use_nor_disturb_the_parents_job():
    def program():
        import multiprocessing
        import os
        import sys
        import threading
        import warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        job = bml.Job()
        other, called = 1 - job.rank, threading.Event()
        request = job.irecv(bytearray(5), other)
        request.add_done_callback(lambda _: called.set())
        threading.Thread(target=request.wait).start()

        def worker():
            for call in (job.barrier, job.recv, request.wait, request.done, request.cancel):
                try:
                    call()
                    os._exit(1)
                except bml.ClosedError as error:
                    assert "forked" in str(error)
            job.close()
            with bml.Endpoint() as own:
                done = threading.Event()
                own.irecv().add_done_callback(lambda _: done.set())
                own.send(b"", own.add_peer(own.card))
                done.wait()

        for _ in range(4):
            child = multiprocessing.get_context("fork").Process(target=worker)
            child.start()
            job.barrier()
            child.join()
            assert child.exitcode == 0
        # This child runs destructors and exit handlers.
        if (pid := os.fork()) == 0:
            del job, request
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0

        job.barrier()
        job.send(b"alive", other)
        called.wait()
        os.write(1, request.wait().data + bytes(job.status(other).failovers))

    # A slow machine must not be what makes a rail fail.
    done = in_processes(2, program, "--mca", "bml_suspect_timeout", "60s")
    assert (done.stdout, done.stderr) == ("alivealive", "")


def test_a_child_of_multiprocessing_delivers_what_it_sent():
    def program():
        import multiprocessing
        import time

        def child(card):
            global kept
            kept = bml.Endpoint()
            kept.isend(bytes(16 << 20), kept.add_peer(card))

        with bml.Endpoint() as parent:
            multiprocessing.get_context("fork").Process(target=child, args=[parent.card]).start()
            time.sleep(0.2)
            print(parent.recv(timeout=60).nbytes)

    assert run(python(program)).stdout == f"{16 << 20}\n"


def test_the_environment_applies_and_params_override_it(monkeypatch):
    def transports(job):
        job.all_reduce(bytearray(8))
        return {rail.transport for rail in job.status(1 - job.rank).rails if rail.bytes_sent}

    monkeypatch.setenv("BML_MCA_btl", "tcp,self")
    assert in_threads(2, transports) == [{"tcp"}, {"tcp"}]
    assert in_threads(2, transports, {"btl": "sm,self"}) == [{"sm"}, {"sm"}]


def test_a_daemon_thread_may_be_in_python_code_that_bml_called_at_exit():
    def program():
        import threading
        import time

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        inside = threading.Event()

        def all_gather(_, sleep=time.sleep):
            inside.set()
            while True:
                sleep(0.001)

        threading.Thread(
            target=bml.Job.from_all_gather, args=[0, 2, all_gather], daemon=True
        ).start()
        inside.wait()
        # It gives the thread the GIL once the interpreter is shutting down.
        bml.slow = Slow()

    assert run(python(program)).stderr == ""
