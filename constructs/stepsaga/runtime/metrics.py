"""Runtime: how runs end, as CloudWatch metrics embedded in the log."""

from stepsaga.journal.host import Host
from stepsaga.journal.journal import Journal

NAMESPACE = "stepsaga"
DIMENSION = "Saga"
OUTCOMES = {"completed": "Completed", "compensated": "Compensated", "stuck": "Stuck"}
DURATION = "Duration"


def report(host: Host, journal: Journal) -> None:
    """Log a metric for each ending that `journal` stored. Only one writer can store it, so it is counted once."""
    for header in journal.state_changes:
        if outcome := OUTCOMES.get(header.state):
            values = {outcome: 1} | ({DURATION: header.ended_at - header.started_at} if header.ended_at else {})
            named = [{"Name": name, "Unit": "Milliseconds" if name == DURATION else "Count"} for name in values]
            directive = {"Namespace": NAMESPACE, "Dimensions": [[DIMENSION]], "Metrics": named}
            embedded = {"Timestamp": host.now(), "CloudWatchMetrics": [directive]}
            host.log({"_aws": embedded, DIMENSION: journal.saga, "run": journal.run, **values})
