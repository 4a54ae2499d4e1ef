import pytest

import bml


@pytest.fixture
def job():
    with bml.Job() as job:
        yield job


@pytest.fixture
def pair():
    """Two endpoints, each with its number for the other."""
    with bml.Endpoint() as a, bml.Endpoint() as b:
        yield a, a.add_peer(b.card), b, b.add_peer(a.card)
