"""The CloudWatch metrics, alarms and dashboard of a saga."""

from collections.abc import Mapping
from typing import Any

from aws_cdk import Duration, aws_lambda
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from stepsaga.cdk.alarm_topic import allow_alarms
from stepsaga.cdk.identity import stack_of
from stepsaga.cdk.stages import command_for
from stepsaga.protocol.wire import Address
from stepsaga.runtime import metrics

_RELAY_DELAY_MS = 300_000
_OVERDUE_MS = 600_000


def saga_metric(at: Address, name: str, **options: Any) -> cloudwatch.Metric:
    """Return one of the metrics that the runtime reports for a deployed saga. `options` go to `cloudwatch.Metric`."""
    return cloudwatch.Metric(
        namespace=metrics.NAMESPACE,
        metric_name=name,
        dimensions_map=metrics.dimensions(at),
        **{"statistic": metrics.STATISTICS.get(name, "Sum"), **options},
    )


class Alarms:
    """Creates a saga's alarms, and keeps them in `by_name`.

    Args:
        scope: The parent construct.
        at: The saga's name and stage.
        topic: The topic that every alarm notifies, if any.
    """

    def __init__(self, scope: Construct, at: Address, topic: sns.ITopic | None) -> None:
        self._scope = Construct(scope, "Alarms")
        self._at = at
        self._region = stack_of(scope).region
        self._action = actions.SnsAction(topic) if topic else None
        if topic:
            allow_alarms(scope, topic)
        self.by_name: dict[str, cloudwatch.Alarm] = {}

    def _add(self, name: str, metric: cloudwatch.IMetric, meaning: str, command: str, **options: Any) -> None:
        defaults: dict[str, Any] = {
            "threshold": 1,
            "evaluation_periods": 1,
            "treat_missing_data": cloudwatch.TreatMissingData.NOT_BREACHING,
        }
        description = f"Saga {self._at.saga} in {self._at.stage}: {meaning} See `{command}`."
        alarm = cloudwatch.Alarm(self._scope, name, metric=metric, alarm_description=description, **defaults | options)
        if self._action:
            alarm.add_alarm_action(self._action)
        self.by_name[name] = alarm

    def _command(self, verb: str, *options: str) -> str:
        return command_for(self._region, self._at.saga, self._at.stage, verb, *options)

    def on_stuck(self, dead_letters: sqs.IQueue) -> None:
        """Add alarms for a run that gets stuck, and for its dead letter."""
        metric = saga_metric(self._at, metrics.OUTCOMES["stuck"], period=Duration.minutes(1))
        self._add("Stuck", metric, "a run got stuck.", self._command("list", "--status", "stuck"))
        letters = dead_letters.metric_approximate_number_of_messages_visible()
        self._add(
            "DeadLetters", letters, "a dead letter says what a stuck run owes.", self._command("dead-letters list")
        )

    def on_messages(self, name: str, queue: sqs.IQueue, meaning: str) -> None:
        """Add an alarm for any message in a queue. `meaning` becomes the alarm's description."""
        command = f"aws sqs receive-message --queue-url {queue.queue_url} --region {self._region}"
        self._add(name, queue.metric_approximate_number_of_messages_visible(), meaning, command)

    def on_watchdog(self, watchdog: aws_lambda.IFunction) -> None:
        """Add alarms for a watchdog that fails, does not run or falls behind."""
        waiting = self._command("list", "--status", "open", "--older-than", "10m")
        # The watchdog runs every minute and reports 0 errors when it succeeds, so missing data means it is not running.
        self._add(
            "Watchdog",
            watchdog.metric_errors(),
            "the watchdog is failing or not running, so interrupted runs are not recovered.",
            waiting,
            evaluation_periods=2,
            treat_missing_data=cloudwatch.TreatMissingData.BREACHING,
        )
        self._add(
            "Overdue",
            saga_metric(self._at, metrics.OVERDUE_AGE),
            "a run has waited ten minutes for the watchdog. The watchdog's log names it, beside OverdueAge.",
            waiting,
            threshold=_OVERDUE_MS,
            evaluation_periods=2,
        )

    def on_relay(self, relay: aws_lambda.IFunction, log_group: logs.ILogGroup) -> None:
        """Add an alarm for a relay that falls behind the table's stream."""
        age = relay.metric("IteratorAge", statistic="Maximum")
        command = f"aws logs tail {log_group.log_group_name} --since 1h --filter-pattern relay --region {self._region}"
        self._add(
            "RelayDelay", age, "events have waited five minutes to be relayed.", command, threshold=_RELAY_DELAY_MS
        )


def dashboard(
    scope: Construct,
    at: Address,
    functions: Mapping[str, aws_lambda.IFunction],
    dead_letters: sqs.IQueue,
    log_group: logs.ILogGroup,
    alarms: Alarms,
) -> cloudwatch.Dashboard:
    """Create a dashboard with the alarms, the runs' outcomes, each function's health and the latest failed calls."""

    def graph(title: str, *shown: cloudwatch.IMetric) -> cloudwatch.IWidget:
        return cloudwatch.GraphWidget(title=title, left=list(shown), width=8)

    outcomes = [saga_metric(at, name) for name in metrics.OUTCOMES.values()]
    durations = [saga_metric(at, metrics.DURATION, statistic=level, label=level) for level in ("p50", "p99")]
    failures = cloudwatch.LogQueryWidget(
        title="Calls that did not succeed",
        log_group_names=[log_group.log_group_name],
        query_lines=[
            "fields @timestamp, run, step, attempt, result",
            f'filter saga = "{at.saga}" and ispresent(result) and result != "ok"',
            "sort @timestamp desc",
            "limit 50",
        ],
        width=24,
    )
    rows: list[list[cloudwatch.IWidget]] = [
        [
            cloudwatch.AlarmStatusWidget(
                title=f"Saga {at.saga} in {at.stage}", alarms=list(alarms.by_name.values()), width=24
            )
        ],
        [
            graph("Runs by outcome", *outcomes),
            graph("Run duration", *durations),
            graph("Dead letters", dead_letters.metric_approximate_number_of_messages_visible()),
        ],
        [
            graph("Function errors", *(f.metric_errors(label=name) for name, f in functions.items())),
            graph("Function throttles", *(f.metric_throttles(label=name) for name, f in functions.items())),
            graph("Function duration", *(f.metric_duration(label=name) for name, f in functions.items())),
        ],
        [failures],
    ]
    return cloudwatch.Dashboard(scope, "Dashboard", widgets=rows)
