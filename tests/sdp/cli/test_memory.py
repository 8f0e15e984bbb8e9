import gc
import os
import sys
import weakref

import pytest

from sdp.cli import main, memory


class ReferenceCycle:
    def __init__(self):
        self.cycle = self


def test_periodic_collection_frees_old_cycles_and_restores_the_collector(monkeypatch):
    monkeypatch.setattr(memory, "_COLLECTION_INTERVAL", 30)
    thresholds, live_cycles, live_counts = gc.get_threshold(), weakref.WeakSet(), []
    with memory.collect_garbage_periodically(iter(["ten tokens"] * 30), len) as batches:
        for _ in batches:
            cycle = ReferenceCycle()
            live_cycles.add(cycle)
            gc.collect(1)  # promotes it to the oldest generation
            live_counts.append(len(live_cycles))
    assert max(live_counts) == 4
    assert (gc.get_threshold(), gc.get_freeze_count()) == (thresholds, 0)


def test_a_command_sets_onednn_defaults_but_keeps_the_users_values(monkeypatch):
    monkeypatch.setattr(os, "environ", {"LRU_CACHE_CAPACITY": "7"})
    monkeypatch.setattr(sys, "argv", ["sdp", "--version"])
    with pytest.raises(SystemExit):
        main()
    assert os.environ == {"LRU_CACHE_CAPACITY": "7", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256"}
