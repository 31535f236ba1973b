"""The faults that `check` reports, and that `LocalRunner.run(fail=...)` takes."""

from stepsaga.local import faults as _faults
from stepsaga.local.faults import *  # noqa: F403

__all__ = _faults.__all__
