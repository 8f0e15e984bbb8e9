"""The clock of time limits excludes compilation, lazy imports and explicit pauses."""

from types import SimpleNamespace

import pytest
from numba.core.compiler_lock import global_compiler_lock

from structpred.jit import timer


@pytest.fixture
def wall_clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(timer, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(timer._PAUSE_TIMER, "paused_seconds", 0.0)
    return clock


def test_the_clock_stops_while_code_is_loaded(monkeypatch, wall_clock):
    monkeypatch.setattr(timer, "import_module", lambda _: setattr(wall_clock, "seconds", 5.0))
    timer.import_untimed("a slow module")
    with global_compiler_lock:
        wall_clock.seconds += 7
    wall_clock.seconds += 1
    assert timer.read_clock() == 1


def test_the_clock_resumes_after_the_outermost_pause_raises(wall_clock):
    with pytest.raises(KeyboardInterrupt), timer.pause_clock():
        with timer.pause_clock():
            wall_clock.seconds += 2
        wall_clock.seconds += 3
        assert timer.read_clock() == 0
        raise KeyboardInterrupt
    wall_clock.seconds += 1
    assert timer.read_clock() == 1
