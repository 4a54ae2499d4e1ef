import re

from support import eventually

import bml


def value(endpoint, series):
    return int(re.search(rf"^{re.escape(series)} (\d+)$", endpoint.metrics(), re.MULTILINE)[1])


def test_counters_keep_what_forgotten_peers_have_sent():
    clients = 140
    with bml.Endpoint() as server:
        for _ in range(clients):
            with bml.Endpoint() as client:
                client.send(b"hello", client.add_peer(server.card))
                assert server.recv().data == b"hello"
        eventually(lambda: value(server, 'bml_peers{state="closed"}') <= 128)
        assert value(server, "bml_received_messages_total") == clients
        assert value(server, 'bml_received_bytes_total{module="sm:memory"}') > 0
