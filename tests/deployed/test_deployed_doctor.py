"""`stepsaga doctor` from start to end. docs/evidence.md says what the emulator cannot show."""

import pytest

from support.cloud import ON_AWS
from support.command_line import stepsaga

pytestmark = pytest.mark.skipif(ON_AWS, reason="on AWS, run `stepsaga doctor` itself")


def test_doctor_tests_what_it_can_and_leaves_nothing(aws):
    done = stepsaga("doctor", "--yes", "--json", "--endpoint-url", aws.endpoint, env=aws.env)
    not_held = {f["name"]: f["verdict"] for f in done.json["findings"] if f["verdict"] != "held"}
    assert [name for name in aws.remaining() if done.json["stack"] in name] == []
    # ministack has no redrive, and no limit on a result's size.
    beyond_it = ["oversized-result", "timeout-after-redrive", "redrive-count", "time-after-redrive"]
    assert (done.code, not_held) == (8, dict.fromkeys(beyond_it, "could not be tested here"))
    assert (done.json["stopped_by"], done.json["left"]) == (None, [])
