"""Compilation logs one notice, and does not disable the garbage collector."""

import gc
import logging
import sys
from types import SimpleNamespace

import pytest
from numba.core.compiler_lock import global_compiler_lock

from structpred.jit import decorators


@pytest.mark.parametrize(("is_terminal", "level"), [(True, logging.WARNING), (False, logging.INFO)])
def test_the_notice_is_logged_once(monkeypatch, caplog, is_terminal, level):
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(isatty=lambda: is_terminal))
    monkeypatch.setattr(decorators, "_REGISTERED_FUNCTIONS", {abs})
    notifier = decorators._CompilationNotifier()
    with caplog.at_level(logging.INFO, "structpred"):
        for _ in range(2):
            notifier.on_start(SimpleNamespace(data={"dispatcher": SimpleNamespace(py_func=abs)}))
    assert [record.levelno for record in caplog.records] == [level]


def test_the_garbage_collector_stays_enabled_during_compilation():
    with global_compiler_lock:
        assert gc.isenabled()
