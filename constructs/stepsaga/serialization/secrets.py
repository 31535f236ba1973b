"""Description and runtime: refusing secrets, which pydantic would store as asterisks."""

from collections.abc import Mapping

from pydantic import BaseModel

from stepsaga.errors import SagaError

SECRET_ADVICE = "would be stored as asterisks; pass the secret's name or ARN and read it in the step"


def refuse_masked(text: str, value: object) -> str:
    """Return `text`, the JSON of `value`, unless pydantic replaced a secret in it with asterisks."""
    # One character is found tens of times faster than several, and most texts have no asterisk.
    if "*" in text and "**********" in text and _holds_secret(value):
        raise SagaError(f"a SecretStr {SECRET_ADVICE}")
    return text


def _holds_secret(value: object) -> bool:
    if hasattr(value, "get_secret_value"):
        return True
    if isinstance(value, Mapping):
        return any(map(_holds_secret, value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_secret, value))
    if isinstance(value, BaseModel):
        return _holds_secret(dict(value))
    return any(_holds_secret(getattr(value, name)) for name in getattr(value, "__dataclass_fields__", ()))
