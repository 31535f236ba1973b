"""Workers with a database: `worker_setup` gives each process a file of its own."""

import multiprocessing
import os
import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from stepsaga import Context, Participant, Saga, SagaError
from stepsaga.testing import check


class Order(BaseModel):
    id: str


class Bank:
    """Its second step adds a row each time that it is called."""

    def __init__(self, folder):
        self.folder = folder
        service = Participant("bank")

        @service.step
        def hold(ctx: Context) -> None:
            self.sql("INSERT INTO entries SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM entries WHERE key = ?1)", ctx)

        @service.step
        def book(ctx: Context) -> None:
            self.sql("INSERT INTO entries VALUES (?1)", ctx)

        @hold.compensation
        def release(ctx: Context) -> None:
            self.sql("DELETE FROM entries WHERE key = ?1", ctx)

        book.compensation(release)
        self.saga = Saga("bank", input=Order, key="id", steps=[hold, book])

    def sql(self, statement, ctx=None):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            return database.execute(statement, [ctx.idempotency_key] if ctx else []).fetchall()

    def worker_setup(self, number):
        self.path = self.folder / f"{number}.sqlite"
        self.sql("CREATE TABLE IF NOT EXISTS entries (key TEXT)")
        (self.folder / f"{number}-{os.getpid()}.begun").touch(exist_ok=False)

    def check(self, **options):
        hooks = {"setup": lambda: self.sql("DELETE FROM entries"), "observe": lambda: self.sql("SELECT * FROM entries")}
        return check(self.saga, {"id": "o-1"}, **{"worker_setup": self.worker_setup, **hooks, **options})


def test_workers_with_a_database_each_give_the_report_of_one_process(tmp_path_factory):
    alone = Bank(tmp_path_factory.mktemp("alone")).check()
    shared = Bank(folder := tmp_path_factory.mktemp("shared")).check(workers=2)

    def outcomes(report):
        return [(result.id, result.status, result.violation and result.violation.message) for result in report.results]

    assert outcomes(shared) == outcomes(alone)
    assert [violation.scenario for violation in shared.violations] == ["CrashAfterEffect at book"]
    assert sorted(path.name for path in folder.glob("*.sqlite")) == ["0.sqlite", "1.sqlite", "2.sqlite"]
    assert [path.name for path in folder.glob("0-*")] == [f"0-{os.getpid()}.begun"]


def test_a_worker_setup_that_fails_is_named_and_no_scenario_runs_on_another_database(tmp_path):
    bank = Bank(tmp_path)

    def worker_setup(number):
        if number:
            raise OSError("no space")
        bank.worker_setup(number)

    with pytest.raises(SagaError, match=r"worker_setup\([12]\) raised OSError: no space"):
        bank.check(workers=2, worker_setup=worker_setup)
    assert multiprocessing.active_children() == []
