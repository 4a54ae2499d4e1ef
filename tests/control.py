"""Misbehaves at the control sockets of a case's own network namespace, and drives a live view."""

import contextlib
import fcntl
import os
import pathlib
import pty
import random
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
import time

HEADER = b"bml\x01"
STATUS = HEADER + b"\x01\0\0\0\0"
FORBIDDEN, UNREADABLE = (HEADER + b"\x01\0\0\0" + kind for kind in (b"\0", b"\x01"))


def names():
    rows = map(str.split, pathlib.Path("/proc/net/unix").read_text().splitlines())
    found = {row[7] for row in rows if row[3] == "00010000" and "@bml-control-" in row[-1]}
    assert found
    return ["\0" + name[1:] for name in found]


def connect(name, blocking=True):
    client = socket.socket(socket.AF_UNIX)
    client.setblocking(blocking)
    client.connect(name)
    return client


def exchange(name, request):
    """A server drops a client that it finds slow, so this tries again until there is a reply."""
    reply = b""
    while not reply:
        with connect(name) as client:
            with contextlib.suppress(ConnectionError):
                client.sendall(request)
            with contextlib.suppress(ConnectionError):
                while more := client.recv(1 << 16):
                    reply += more
    return reply


def refused():
    assert all(exchange(name, STATUS) == FORBIDDEN for name in names())


def dump():
    sys.stdout.buffer.writelines(exchange(name, STATUS) for name in names())


def nonsense():
    noise = random.Random(1).randbytes(1 << 20)
    for name in names():
        for request in (
            b"GET / HTTP/1.0\r\n\r\n",
            HEADER + b"\xff" * 4,
            STATUS[:-1] + b"\x7f",
            noise,
        ):
            assert exchange(name, request) == UNREADABLE


def fill():
    for name in names():
        with contextlib.suppress(BlockingIOError):
            while True:
                connect(name, blocking=False).close()


def pester():
    """Says nothing, says half, or asks and never reads, until the file `calm` exists."""
    held, targets, count = [], names(), 0
    while not os.path.exists("calm") and count < 10_000_000:
        for name in targets:
            for request in (b"", STATUS[:5], STATUS):
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    held.append(connect(name, blocking=False))
                    count += 1
                    held[-1].send(request)
        held = held[-300:]
        if count > 600:
            pathlib.Path("pestering").touch()
        time.sleep(0.001)


def impostor(number, kind):
    """Serves a control socket's name with what is no reply."""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0bml-control-{int(number):016x}")
        server.listen()
        pathlib.Path(f"impostor{number}").touch()
        held = []
        while True:
            held.append(server.accept()[0])
            with contextlib.suppress(ConnectionError):
                if held[-1].recv(100):
                    pathlib.Path(f"asked{number}").touch()
                replies = {
                    "escape": b"\x1b[2J",
                    "huge": HEADER + b"\xff" * 4,
                    "other": b"bml\xee\0\0\0\0",
                }
                held[-1].sendall(replies.get(kind, b""))


def squat(count):
    """Listens under the lowest names, and never answers."""
    servers = [socket.socket(socket.AF_UNIX) for _ in range(int(count))]
    for number, server in enumerate(servers, 100):
        server.bind(f"\0bml-control-{number:016x}")
        server.listen()
    pathlib.Path("squatting").touch()
    signal.pause()


def linger():
    """Sends each process a socket whose last close waits for an hour. They must be stopped."""
    with socket.create_server(("127.0.0.1", 0)) as sink:
        for name in names():
            with socket.create_connection(sink.getsockname()) as clogged, connect(name) as client:
                clogged.setblocking(False)
                with contextlib.suppress(BlockingIOError):
                    while True:
                        clogged.send(bytes(1 << 16))
                clogged.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 3600))
                socket.send_fds(client, [b"?"], [clogged.fileno()])
        pathlib.Path("lingering").touch()
        signal.pause()


def watch(ending, *command):
    """Runs a live view on a terminal of 60 by 12, ends it, and prints the last whole frame."""
    master, slave = pty.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 12, 60, 0, 0))
    before = termios.tcgetattr(slave)
    view = subprocess.Popen(["setsid", "--ctty", *command], stdin=slave, stdout=slave)
    seen = b""
    while seen.count(b"\x1b[H") < 2:
        seen += os.read(master, 1 << 16)
    assert not termios.tcgetattr(slave)[3] & termios.ECHO
    if ending == "term":
        view.terminate()
    else:
        os.write(master, {"q": b"q", "interrupt": b"\x03"}[ending])
    while not seen.endswith(b"\x1b[?7h\x1b[?25h\x1b[?1049l"):
        assert select.select([master], [], [], 100)[0]
        seen += os.read(master, 1 << 16)
    assert view.wait() == {"q": 0, "interrupt": -signal.SIGINT, "term": -signal.SIGTERM}[ending]
    assert termios.tcgetattr(slave) == before
    frame = seen.split(b"\x1b[H")[1].decode().replace("\x1b[K", "").replace("\r", "").split("\n")
    assert len(frame) == 12 and max(map(len, frame)) <= 60, frame
    print("\n".join(frame))


globals()[sys.argv[1]](*sys.argv[2:])
