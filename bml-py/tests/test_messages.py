import array
import mmap
import pickle
import threading

import numpy as np
import pytest
from support import LARGE, eventually, in_processes, in_threads

import bml


@pytest.mark.parametrize("length", [0, 1, 5000, 100_000, LARGE])
def test_a_message_arrives_in_the_buffer_or_as_bytes(pair, length):
    a, to_b, b, to_a = pair
    sent = np.random.default_rng(length).integers(0, 256, length, np.uint8)
    room = np.zeros(length + 1, np.uint8)
    sends = [a.isend(sent, to_b, tag) for tag in (7, 2**64 - 1)]

    message = b.recv(room, to_a, 7)
    assert (message.source, message.tag, message.nbytes) == (to_a, 7, length)
    assert message.data is room
    assert np.array_equal(room[:-1], sent)

    message = b.recv()
    assert (message.tag, message.data) == (2**64 - 1, sent.tobytes())
    assert [send.wait() for send in sends] == [None, None]


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(48),
        lambda: memoryview(bytearray(49))[1:],
        lambda: array.array("d", [0] * 6),
        lambda: mmap.mmap(-1, 48),
        lambda: np.zeros((2, 3)),
        lambda: np.zeros(6, "datetime64[s]"),
        lambda: np.zeros(4, [("O", "i4"), ("x", ">f8")]),
    ],
)
def test_any_contiguous_buffer_works(job, make):
    job.send(bytes(range(48)), 0)
    buffer = job.recv(make()).data
    job.send(buffer, 0)
    assert job.recv().data == bytes(range(48))


@pytest.mark.parametrize(
    ("buffer", "kind", "text"),
    [
        (b"abcd", bml.InvalidArgumentError, "`buffer` is read-only"),
        (np.broadcast_to(np.zeros(4), (4,)), bml.InvalidArgumentError, "read-only"),
        (np.zeros(8)[::2], bml.InvalidArgumentError, "not C-contiguous.*ascontiguousarray"),
        (np.zeros((2, 3)).T, bml.InvalidArgumentError, "not C-contiguous"),
        (np.array([None]), bml.InvalidArgumentError, "Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", "O")]), bml.InvalidArgumentError, "Python objects"),
        ("text", TypeError, "must be a buffer.*str"),
    ],
)
def test_an_unfit_buffer_is_refused_and_takes_no_message(job, buffer, kind, text):
    job.send(b"kept", 0)
    for call in (job.recv, job.irecv):
        with pytest.raises(kind, match=text):
            call(buffer)
    assert job.recv().data == b"kept"


def test_a_buffer_is_held_while_it_is_in_use_and_no_longer(job):
    buffer = bytearray(4)
    request = job.irecv(buffer)
    with pytest.raises(BufferError):
        buffer.extend(bytes(1 << 20))
    job.send(b"abcd", 0)
    request.wait()
    buffer.extend(b"e")
    assert buffer == b"abcde"


def test_a_raw_buffer_keeps_its_owner(job):
    owner = np.arange(LARGE // 8)
    request = job.isend(bml.RawBuffer(owner, owner.ctypes.data, owner.nbytes), 0)
    del owner, request
    assert np.array_equal(np.frombuffer(job.recv().data, np.int64), np.arange(LARGE // 8))
    with pytest.raises(bml.InvalidArgumentError, match="at address 0x0"):
        bml.RawBuffer(None, 0, 8)


def test_timeouts_lose_nothing_and_withdraw_a_send(pair):
    a, to_b, b, _ = pair
    for wait in (b.recv, b.probe, b.next_event):
        with pytest.raises(TimeoutError):
            wait(timeout=0.01)
    with pytest.raises(bml.TimedOutError, match="withdrawn"):
        a.send(bytes(LARGE), to_b, timeout=0.06)
    request = b.irecv()
    with pytest.raises(bml.TimedOutError):
        request.wait(0)
    assert not request.done()
    a.send(b"next", to_b)
    a.flush()
    assert request.wait().data == b"next"


@pytest.mark.parametrize("give_up", [bml.Request.cancel, id])
def test_a_receive_that_is_given_up_leaves_its_message(pair, give_up):
    a, to_b, b, _ = pair
    request = b.irecv(bytearray(8))
    a.send(b"first", to_b)
    a.send(b"second", to_b)
    a.flush(to_b)
    assert give_up(request)
    del request
    assert b.probe().nbytes == 5
    assert [b.recv().data, b.recv().data] == [b"first", b"second"]


def test_cancel_ends_another_threads_wait(job):
    request = job.irecv()
    threading.Timer(0.01, request.cancel).start()
    with pytest.raises(bml.CancelledError):
        request.wait()
    assert not request.cancel()


def test_errors_have_kinds_and_name_the_peer(pair):
    a, to_b, b, to_a = pair
    a.send(b"too long", to_b)
    with pytest.raises(bml.TruncatedError):
        b.recv(bytearray(3))
    for bad in (-1, 99):
        with pytest.raises(bml.InvalidArgumentError):
            a.send(b"", bad)
    for bad in (-1, float("nan")):
        with pytest.raises(ValueError, match="timeout must be"):
            a.recv(timeout=bad)
    with pytest.raises(bml.InvalidArgumentError):
        a.add_peer(b"no card")
    with pytest.raises(bml.ParameterError, match="nonsense"):
        bml.Endpoint({"bml_peer_timeout": "nonsense"})

    a.close()
    with pytest.raises(bml.ClosedError):
        a.send(b"", to_b)
    with pytest.raises(bml.PeerClosedError) as caught:
        b.recv(source=to_a)
    assert pickle.loads(pickle.dumps(caught.value)).peer == to_a
    event = next(it for it in iter(b.next_event, None) if it.kind == "peer_closed")
    assert (event.peer, b.status(to_a).state) == (to_a, "closed")


def test_an_exception_in_a_with_block_reaches_peers_as_a_failure():
    with bml.Endpoint() as a:
        with pytest.raises(KeyError), bml.Endpoint() as b:
            b.send(b"", b.add_peer(a.card))
            to_b = a.recv().source
            raise KeyError
        with pytest.raises(bml.PeerFailedError):
            a.recv(source=to_b)


def test_groups_have_their_own_ranks_and_messages():
    def rank_main(job):
        if job.rank == 1:
            return None
        with job.group("ends", [2, 0]) as ends:
            job.send(b"job", 2 - job.rank)
            ends.send(b"ends", 1 - ends.rank)
            message = ends.recv()
            assert job.recv().data == b"job"
            with pytest.raises(bml.InvalidArgumentError, match="ranks are 0 to 1"):
                ends.send(b"", 2)
            ends.barrier()
            return ends.rank, message.source, message.data

    assert in_threads(3, rank_main) == [(1, 0, b"ends"), None, (0, 1, b"ends")]


def test_a_name_is_open_once_at_a_time(job):
    first = job.context("name")
    with pytest.raises(bml.InvalidArgumentError, match="open already"):
        job.context("name")
    first.close()
    with pytest.raises(bml.ClosedError):
        first.barrier()
    for _ in range(2):
        job.context("name").barrier()


def test_a_card_lets_an_outsider_reach_a_rank(job):
    with bml.Endpoint() as outsider:
        outsider.send(b"hello", outsider.add_peer(job.card_of(0)))
        message = job.recv()
        assert (message.data, message.source) == (b"hello", job.size)


def test_callbacks_run_once_each_without_anyone_waiting(job, monkeypatch):
    seen, errors = [], []
    monkeypatch.setattr(threading, "excepthook", lambda hook: errors.append(hook.exc_type))
    request = job.irecv()
    request.add_done_callback(lambda _: 1 / 0)
    request.add_done_callback(lambda it: seen.append(it.wait().data))
    job.send(b"one", 0)
    eventually(lambda: seen)
    request.add_done_callback(lambda _: seen.append("at once"))
    assert (seen, errors) == ([b"one", "at once"], [ZeroDivisionError])


def test_callbacks_and_waiting_threads_share_requests(pair):
    a, to_b, b, _ = pair
    requests, seen = [b.irecv(tag=tag) for tag in range(300)], []
    for request in requests:
        request.add_done_callback(lambda it: seen.append(it.wait().tag))
    waiter = threading.Thread(target=lambda: [it.wait() for it in requests])
    waiter.start()
    for tag in range(300):
        a.send(b"", to_b, tag)
    waiter.join()
    eventually(lambda: len(seen) >= 300)
    assert sorted(seen) == list(range(300))


def test_a_callback_may_block_on_a_callback_of_its_own(job):
    inner, outer = threading.Event(), threading.Event()

    def callback(_):
        job.irecv(tag=2).add_done_callback(lambda _: inner.set())
        job.send(b"", 0, 2)
        inner.wait()
        outer.set()

    job.irecv(tag=1).add_done_callback(callback)
    job.send(b"", 0, 1)
    assert outer.wait()


def test_libraries_join_one_job_in_any_order():
    def program():
        import os

        names = ["a", "b"] if os.environ["BML_RANK"] == "0" else ["b", "a"]
        groups = {name: bml.Job.join(name) for name in names}
        for name, group in groups.items():
            group.send(name.encode(), 1 - group.rank)
        os.write(1, groups["a"].recv().data + groups["b"].recv().data)

    assert in_processes(2, program).stdout == "abab"
