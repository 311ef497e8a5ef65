"""Saved sessions on PostgreSQL."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "sessions"))

from test_snapshot_store import TestSnapshots  # noqa: E402, F401


@pytest.fixture
def sql(postgres):
    def run(statement):
        if postgres.sql("SELECT to_regclass('codeward_snapshots')"):
            answer = postgres.sql(statement)
            return int(answer) if answer.isdigit() else None

    return run


@pytest.fixture
def stored_bytes(sql):
    return lambda: sql("SELECT COALESCE(SUM(length(content)), 0) FROM codeward_snapshot_chunks")
