import pytest

import foveal
from support.adapters import faults_in


@pytest.fixture(autouse=True)
def _no_faults(request, monkeypatch):
    """The original serves a call on which an adapter fails, so without this a test would pass."""
    made, start = [], foveal.Acceleration.__init__

    def start_and_remember(self, *arguments):
        start(self, *arguments)
        made.append(self)

    monkeypatch.setattr(foveal.Acceleration, "__init__", start_and_remember)
    yield
    if not request.node.get_closest_marker("faulty"):
        assert [fault for acceleration in made for fault in faults_in(acceleration.report())] == []
