"""Cost: the dated table of prices and assumptions. The built-in one is prices.toml."""

import datetime
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic import NonNegativeFloat as Amount

from stepsaga.errors import Problem, SagaError

BUILT_IN = Path(__file__).with_name("prices.toml")


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PerMillion(_Table):
    transitions: Amount
    express_starts: Amount
    express_gb_seconds: Amount
    invocations: Amount
    lambda_gb_seconds: Amount
    write_units: Amount
    read_units: Amount
    s3_puts: Amount
    s3_gets: Amount
    sqs_requests: Amount
    events: Amount


class PerGb(_Table):
    logs_written: Amount


class PerGbMonth(_Table):
    table: Amount
    point_in_time_recovery: Amount
    bucket: Amount
    logs: Amount


class Assumptions(_Table):
    memory_mb: int = Field(ge=128)
    work_ms: float = Field(ge=10)
    """A local call already takes 10 ms of virtual time."""
    request_ms: Amount
    s3_ms: Amount
    task_ms: Amount
    start_end_transitions: int = Field(ge=0)
    platform_logs: bool
    start_by_proxy: bool
    months_kept: Amount
    runs_per_month: int = Field(gt=0)


class Prices(_Table):
    """A table of prices in dollars. prices.toml explains each entry.

    Attributes:
        date: When the prices were read.
        region: The Region that they are for.
        per_million: The prices of requests and of GB-seconds.
        per_gb: The price of writing logs.
        per_gb_month: The prices of storage.
        assumptions: What a local run cannot measure, such as how long a call takes.
    """

    date: datetime.date
    region: str
    per_million: PerMillion
    per_gb: PerGb
    per_gb_month: PerGbMonth
    assumptions: Assumptions

    @classmethod
    def load(cls, path: str | Path | None = None) -> Self:
        """Read a table of prices.

        Args:
            path: A TOML file. The built-in table is the default, and supplies the prices that a file leaves out.
        """
        path = path or BUILT_IN
        built_in = _read(BUILT_IN)
        given = built_in if path == BUILT_IN else _read(Path(path))
        for name, table in built_in.items():
            if isinstance(table, dict) and isinstance(given.setdefault(name, {}), dict):
                given[name] = table | given[name]
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            found = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            raise SagaError(*(Problem(str(path), f"{text}; compare with {BUILT_IN}") for text in found)) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SagaError(f"cannot read the prices in {path}: {error.strerror}") from None
    except ValueError as error:
        raise SagaError(f"{path} is not TOML in UTF-8: {error}; start from a copy of {BUILT_IN}") from None
