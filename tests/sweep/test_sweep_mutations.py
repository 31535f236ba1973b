"""Each rule of the protocol is taken out of the runtime, and `check` must notice with no hint."""

import pytest

from stepsaga.compiler import external
from stepsaga.journal import backward, dead_letters, forward, journal, leases, locks, memory, recovery, replies
from stepsaga.runtime import invocation, participant, rollback
from support.mutations import mutated
from support.random_sagas import Built

ONE = ["plain"]
TWO = ["plain", "plain"]
PIVOT = ["plain", ("pivot", "plain")]
PARALLEL = [("parallel", ["plain", "plain"], ["plain"])]
ATTEMPT = [("attempt", ["one try"], "Exception", [("wait", 7_200)])]


def case(name, function, old, new, shape, rules, depth=1, prune=True, **options):
    return pytest.param(function, old, new, shape, options, {"depth": depth, "prune": prune}, rules.split(), id=name)


# fmt: off
MUTATIONS = [
    case("1: opening creates a missing header", journal.Journal.assume,
         "header.v is None or self._header is not header", "header.v is not None and self._header is not header",
         ONE, "crashed unfinished"),
    case("1: header moves are conditional", journal.Journal.write,
         "Write(HEADER, self.header.v, item)",
         "Write(HEADER, (self.environment.store.read([(self.partition, HEADER)])[0] or {}).get('v'), item)",
         TWO, "wrong-ending incomplete"),
    case("1: end states never change", backward.plan_rollback,
         'header.status == "running"', 'header.status in ("running", "completed")',
         ONE, "wrong-ending"),
    case("2: a claim requires the header not to be going back", forward.claim,
         "guarded=guarded", "guarded=False", PARALLEL, "out-of-order uncompensated", depth=2),
    case("2: the pivot moves the header to committing", forward.claim,
         'status="committing", ', "", PIVOT, "wrongly-compensated"),
    case("2: a done record is replayed", forward._may_run_again,
         '("done", "waiting")', '("waiting",)', TWO, "repeated"),
    case("2: a rejected record is replayed", forward._may_run_again,
         "refuse_if_final(journal, step, record)", "pass", ONE, "repeated", depth=2),
    case("2: a live lease means busy", forward._may_run_again,
         "refuse_if_leased(journal, record)", "pass", ONE, "repeated"),
    case("3: an outcome requires its claim's token", memory.MemoryStore.write,
         "!= expected", '!= expected and (_ or {}).get("status") != "done"', TWO, "repeated", prune=False),
    case("3: finding your own token means the write went through", journal.commit,
         'item["v"] == version', "False", ["one try"], "wrong-ending"),
    case("4: claiming again makes the step uncertain", forward.next_attempt,
         'previous.uncertain or previous.status != "released"', "False", ONE, "uncompensated", depth=2),
    case("4: a rejection after the pivot is not final", forward.rejected,
         '"released" if step.phase == "after" else "rejected"', '"rejected"',
         [("pivot", "plain"), "plain"], "still-stuck"),
    case("4: an uncertain pivot never unwinds", backward.plan_rollback,
         '("rejected", "released")', '("rejected", "released", "failed")', PIVOT, "wrongly-compensated"),
    case("5: the last step closes only a run that goes forward", forward.Outcome.header,
         ' and header.status in ("running", "committing")', "", ONE, "wrong-ending incomplete"),
    case("5: the last step closes the header", invocation.Invocation.reply,
         "forward.complete(journal, call.ends)", "pass", PARALLEL, "unfinished stuck"),
    case("6: the chain decides before it compensates", rollback._go_back,
         "not backward.begin_rollback(journal, explain(call, caught))", "False", TWO, "unfinished stuck wrong-ending"),
    case("6: the chain restarts if a later step is owed", rollback.enter,
         "> call.call.rank", "> 10**7", ["plain", "plain", "plain"], "out-of-order"),
    case("6: committing turns back on a rejected pivot", backward.plan_rollback,
         '("rejected", "released")', "()", PIVOT, "stuck"),
    case("7: a compensation passes over a rejected step", backward.is_owed,
         "record.owed and", 'record.rank and record.status != "compensated" and', ONE, "wrongly-compensated"),
    case("7: a compensation waits out a live lease", backward.claim_undo,
         "refuse_if_leased(journal, record)", "pass", ONE, "out-of-order uncompensated repeated"),
    case("7: a compensation that fails is still owed", leases.failed,
         'kind="undo failed", text=text),', 'kind="undo failed", text=text), status="released",', ONE, "uncompensated"),
    case("8: compensated requires every record to be settled", backward.close,
         "if is_owed(header, record)]", "if False]", TWO, "uncompensated", on_compensation_failure="continue"),
    case("9: a letter is sent before it is noted as sent", dead_letters.mark_stuck,
         "failure, at=now)", "failure, at=now, sent=True)", ONE, "unfinished"),
    case("9: a letter that was not sent is sent again", dead_letters.send_once,
         "    send(body.decode())", "    with __import__('contextlib').suppress(Exception): send(body.decode())",
         ONE, "unfinished"),
    case("the door is fenced", backward.block_next_steps,
         "if r.door and", "if False and", TWO, "out-of-order uncompensated", depth=2),
    case("an attempt's mark stops its steps", forward.claim,
         "absent=decided", "absent=()", ATTEMPT, "out-of-order uncompensated"),
    case("a redrive cannot pass the claim", external.bracket,
         ': $error("stale claim")', ": {task.timeout}", ["external"], "out-of-order"),
    case("steps with no compensation are waited for", backward.refuse_while_running,
         "if not record.rank", "if False", ["plain", "no undo"], "out-of-order"),
    case("a call that is not idempotent is not repeated", forward.refuse_if_final,
         " or not step.repeatable", "", ["external"], "repeated"),
    case("a late success is compensated", replies._note_success,
         "if record.late or", "if True or", ["callback"], "uncompensated"),
    case("a lock is respected", locks.acquire,
         "not Header.parse(holder).finished", "False", TWO, "lock", lock=True),
    case("a finished run holds no lock", locks.acquire,
         "not Header.parse(holder).finished", "True", ONE, "lock", lock=True),
    case("events commit with the record", participant._with_effects,
         "if context.events else None", "if context.events and record.attempts < 2 else None", ONE, "outbox"),
    case("a run stays on its version", recovery.recover,
         "    target = ",
         "    header = header.replace(definition=None, repinned=bool(header.definition))\n    target = ",
         TWO, "unpinned"),
]
# fmt: on


@pytest.mark.parametrize(("function", "old", "new", "shape", "options", "how", "rules"), MUTATIONS)
def test_check_finds_the_rule_missing(function, old, new, shape, options, how, rules):
    with mutated(function, old, new):
        report = Built(shape, **options).check(fail_fast=True, **how)
    assert report.violations, report
    assert report.violations[0].rule in rules, report
