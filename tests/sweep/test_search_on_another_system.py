"""The search and the shrinking work on any system under test. This one is a transfer of money, with no saga in it."""

from stepsaga.check.scenarios import ScenarioRunner
from stepsaga.check.search import Search
from stepsaga.check.system import Fault, Finding, Offer, ScenarioTracker, Trial, id_of


class Refuse(Fault):
    route = 0


class LoseAnswer(Fault):
    pass


class Transfer:
    """Debits, credits, and refunds if the credit is refused. A call whose answer is lost is made again."""

    can_shuffle = False
    loop_name = "loop"

    def __init__(self, idempotent):
        self.idempotent = idempotent
        self.runs = []

    def run(self, faults, explore):
        self.runs.append((faults, explore))
        scenario, applied = ScenarioTracker(faults, explore), []

        def call(name, *offered):
            fault = scenario.meet("call", name, Offer((LoseAnswer(), *offered)))
            if isinstance(fault, Refuse):
                return False
            if name not in applied or name not in self.idempotent:
                applied.append(name)
            return call(name) if fault else True

        if call("debit", Refuse()) and not call("credit", Refuse()):
            call("refund")
        made = applied.count("credit") + applied.count("refund") - applied.count("debit")
        finding = Finding("money", applied[-1], f"{made} was made") if made else None
        return Trial(scenario.struck, scenario.unfired, finding, scenario.trail)


def failing(system, depth):
    runner = ScenarioRunner(system)
    return runner, {faults: runner.trial(faults).finding for faults in Search(runner, depth)}


def test_single_faults_are_tried_at_every_place_that_a_route_leads_to():
    _, found = failing(Transfer({"debit", "credit", "refund"}), depth=1)
    assert {id_of(faults): finding for faults, finding in found.items()} == dict.fromkeys(
        [
            "no faults",
            "LoseAnswer at debit",
            "Refuse at debit",
            "LoseAnswer at credit",
            "Refuse at credit",
            "Refuse at credit + LoseAnswer at refund",
        ]
    )


def test_every_failing_scenario_shrinks_to_the_faults_that_it_needs():
    system = Transfer({"debit", "credit"})
    runner, found = failing(system, depth=4)
    broken = [faults for faults, finding in found.items() if finding]
    assert max(map(len, broken)) == 4
    assert {id_of(runner.shrink(faults).faults) for faults in broken} == {"Refuse at credit + LoseAnswer at refund"}
    assert len(system.runs) == len(set(system.runs))
