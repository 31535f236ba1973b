"""Idempotency keys and event ids."""

import hashlib

KEY_LIFETIME = 86_400
"""For how many seconds a service is assumed to remember a key, unless a step says otherwise. It is Stripe's figure."""


def idempotency_key(saga: str, run: str, step: str, index: str, salt: str = "") -> str:
    """Return the key of one step, or of one item of a step, in one run.

    `salt` tells apart runs that share a saga's name and a business key: those of two stacks, and those before and
    after a run is deleted. A run that was stored without one keeps the keys that it has already sent.
    """
    return _like_a_uuid(f"{salt}{saga}#{step}#{index}:{run}")


def derived_key(key: str, purpose: str) -> str:
    """Return a second key that goes with `key`, for another request of the same step."""
    return _like_a_uuid(f"{key}/{purpose}")


def _like_a_uuid(text: str) -> str:
    # Most services that take an idempotency key accept a UUID, and some accept nothing else.
    h = hashlib.sha256(text.encode()).hexdigest()
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-8{h[17:20]}-{h[20:32]}"
