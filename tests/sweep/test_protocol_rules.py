"""Each rule of the protocol is removed in turn, and `check` must notice with no hint."""

from contextlib import ExitStack, suppress

import pytest

from stepsaga.protocol.table_keys import HEADER
from stepsaga.protocol.transitions import RUN_TRANSITIONS, STEP_TRANSITIONS
from support.random_sagas import Built
from support.rules import replaced, returning

ONE = ["plain"]
TWO = ["plain", "plain"]
PIVOT = ["plain", ("pivot", "plain")]
PARALLEL = [("parallel", ["plain", "plain"], ["plain"])]
ATTEMPT = [("attempt", ["one try"], "Exception", [("wait", 7_200)])]
ABANDONED = [("pivot", "plain"), ("attempt", ["callback"], "late", [("wait", 7_200)])]

REMOVED = returning(None)


def unconditional(matches):
    """A store that lets the matching writes replace whatever version is there."""

    def write(original, store, partition, writes, effects=()):
        def relaxed(each):
            (found,) = store.read([(partition, each.name)])
            return each._replace(expected=found["v"]) if found and each.item and matches(each) else each

        return original(store, partition, [relaxed(each) for each in writes], effects)

    return {"journal.memory.MemoryStore.write": write}


def run_table(event, **more):
    return {"protocol.transitions.RUN_TRANSITIONS": {**RUN_TRANSITIONS, event: RUN_TRANSITIONS[event] | more}}


def step_table(event, **more):
    return {"protocol.transitions.STEP_TRANSITIONS": {**STEP_TRANSITIONS, event: STEP_TRANSITIONS[event] | more}}


def may_roll_back(test):
    return {
        "journal.backward.may_roll_back": lambda original, header, pivot: test(original(header, pivot), header, pivot)
    }


def noted_before_sending(original, journal, deployment, send):
    def send_or_not(body):
        with suppress(Exception):
            send(body)

    original(journal, deployment, send_or_not)


def unpinned(original, backend, journal, header, *rest):
    return original(backend, journal, header.replace(definition=None, repinned=bool(header.definition)), *rest)


def without_events_of_retries(original, outcome):
    return original(outcome._replace(events=None) if outcome.record.attempts > 1 else outcome)


def rule(name, changes, shape, violations, depth=1, prune=True, only=None, **options):
    how = {"depth": depth, "prune": prune, "only": only}
    return pytest.param(changes, shape, options, how, violations.split(), id=name)


# fmt: off
RULES = [
    rule("opening stores a new header",
         {"journal.opening.store_sealed": lambda _, journal, header: journal.assume(header)},
         ONE, "crashed unfinished"),
    rule("a change to the header is conditional", unconditional(lambda write: write.name == HEADER),
         TWO, "wrong-ending incomplete"),
    rule("an ending never changes",
         may_roll_back(lambda may, header, _: may or header.closed) | run_table("roll back", completed="compensating"),
         ONE, "wrong-ending"),
    rule("a claim checks the header", {"journal.forward.must_check_header": returning(False)},
         PARALLEL, "out-of-order uncompensated", depth=2),
    rule("claiming the pivot commits the run", run_table("claim pivot", running="running"),
         PIVOT, "wrongly-compensated"),
    rule("a done step is replayed",
         {"journal.forward.may_run_again": lambda original, *args: original(*args) or args[-1].status == "done"}
         | step_table("claim", done="started"),
         TWO, "repeated"),
    rule("a rejected step is replayed",
         {"journal.forward.may_run_again": lambda original, *args: args[-1].status == "rejected" or original(*args)}
         | step_table("claim", rejected="started"),
         ONE, "repeated", depth=2),
    rule("a live lease means busy", {"journal.leases.refuse_if_leased": REMOVED},
         ONE, "repeated out-of-order uncompensated"),
    rule("an outcome replaces only its own claim", unconditional(lambda write: write.item.get("status") == "done"),
         TWO, "repeated", prune=False),
    rule("meeting your own version means that the write went through",
         {"journal.journal.was_applied": returning(False)}, ["one try"], "wrong-ending"),
    rule("claiming again makes a step uncertain", {"journal.forward.is_uncertain": returning(False)},
         ONE, "uncompensated", depth=2),
    rule("a rejection after the pivot is not final", {"journal.forward.is_rejection_final": returning(True)},
         [("pivot", "plain"), "plain"], "still-stuck"),
    rule("a pivot of unknown outcome never rolls back",
         may_roll_back(lambda may, _, pivot: may or (pivot and pivot.status == "failed")),
         PIVOT, "wrongly-compensated"),
    rule("a rejected pivot rolls back", may_roll_back(lambda may, _, pivot: may and not pivot), PIVOT, "stuck"),
    rule("the last step completes only a run that is going forward",
         {"journal.forward.may_complete": returning(True)}
         | run_table("complete", compensating="completed", compensated="completed", completed="completed"),
         ONE, "wrong-ending incomplete"),
    rule("the last state completes the run", {"journal.forward.complete": REMOVED}, PARALLEL, "unfinished stuck"),
    rule("the chain decides to roll back before it compensates",
         {"journal.backward.begin_rollback": returning(True)} | run_table("close", running="running"),
         TWO, "unfinished stuck wrong-ending"),
    rule("the chain restarts if a later step is owed", {"journal.backward.refuse_if_later_step_is_owed": REMOVED},
         ["plain", "plain", "plain"], "out-of-order"),
    rule("a rejected step is not compensated",
         {"journal.backward.is_owed": lambda original, *args: args[-1].status == "rejected" or original(*args)}
         | step_table("claim compensation", rejected="undoing"),
         ONE, "wrongly-compensated"),
    rule("a compensation waits out a live lease", {"journal.backward.refuse_if_action_may_be_running": REMOVED},
         ONE, "out-of-order uncompensated repeated"),
    rule("a compensation that fails is still owed", step_table("fail", undoing="released"), ONE, "uncompensated"),
    rule("a run closes only when nothing is owed", {"journal.backward.still_owed": returning([])},
         TWO, "uncompensated", on_compensation_failure="continue"),
    rule("a stuck run sends a dead letter", {"journal.dead_letters.send_once": REMOVED}, ONE, "unfinished"),
    rule("a letter that was not sent is sent again", {"journal.dead_letters.send_once": noted_before_sending},
         ONE, "unfinished"),
    rule("a rollback blocks the next step", {"journal.backward.block_next_steps": lambda _, journal: journal.records()},
         TWO, "out-of-order uncompensated", depth=2),
    rule("the last step completes the run after its record", {"journal.forward.complete": REMOVED},
         ONE, "unfinished stuck", express=True),
    rule("an attempt's decision stops its steps", {"journal.forward.attempt_decisions": returning([])},
         ATTEMPT, "out-of-order uncompensated"),
    rule("an external call cannot be made on a stale claim",
         {"compiler.external._NOT_REDRIVEN": "true", "compiler.external._IN_TIME": "true"},
         ["direct external"], "out-of-order"),
    rule("the lease on an existing Lambda outlasts the function",
         {"runtime.existing_lambda.lease_for": returning(0), "runtime.existing_lambda.SENDING_TIME": 1},
         ["external"], "out-of-order"),
    rule("only the state that made a claim may use it again", {"runtime.external.is_unused_claim": returning(True)},
         ["direct external"], "repeated", depth=2),
    rule("a step with no compensation is waited for", {"journal.backward.refuse_while_running": REMOVED},
         ["plain", "no undo"], "out-of-order"),
    rule("a call that is not idempotent is not repeated", {"journal.forward.is_unsafe_to_repeat": returning(False)},
         ["external"], "repeated"),
    rule("a late success is compensated", {"journal.replies.note_late_success": returning(True)},
         ["callback"], "uncompensated"),
    rule("a late success that has no compensation is reported", {"journal.replies.abandon": REMOVED},
         ABANDONED, "uncompensated"),
    rule("a stuck run starts nothing", {"journal.leases.refuse_if_stuck": REMOVED},
         [("pivot", "plain"), "plain", "plain"], "moved-while-stuck", only="Unreachable at s2"),
    rule("compensate_after holds when the chain goes on", {"journal.backward.refuse_out_of_turn": REMOVED},
         ["plain", "undone last", "plain"], "out-of-order", on_compensation_failure="continue"),
    rule("a lock is respected", {"journal.locks.holds_lock": returning(False)}, TWO, "lock", lock=True),
    rule("a finished run holds no lock", {"journal.locks.holds_lock": returning(True)}, ONE, "lock", lock=True),
    rule("events commit with the record", {"journal.forward.Outcome.items": without_events_of_retries}, ONE, "outbox"),
    rule("a run stays on its version", {"journal.recovery.recover": unpinned}, TWO, "unpinned"),
]
# fmt: on


@pytest.mark.search
@pytest.mark.check_itself
@pytest.mark.parametrize(("changes", "shape", "options", "how", "violations"), RULES)
def test_check_finds_the_rule_missing(changes, shape, options, how, violations):
    with ExitStack() as stack:
        for name, replacement in changes.items():
            stack.enter_context(replaced(name, replacement))
        report = Built(shape, **options).check(fail_fast=True, **how)
    assert report.violations, report
    assert report.violations[0].rule in violations, report
