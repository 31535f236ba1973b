"""What the model and the runtime both speak of. It is apart from the plan so that a function need not import that."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

Source = dict[str, Any]
"""Where a value comes from, as plain data. `runtime.values` evaluates it."""

Phase = Literal["before", "pivot", "after"]

# JSON holds these as text, in which neither equality nor order is what the user means.
COMPARED_TYPES: dict[str, Any] = {"number": Decimal, "time": datetime, "duration": timedelta}
