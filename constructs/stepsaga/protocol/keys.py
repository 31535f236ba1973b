"""Idempotency keys and event ids."""

import hashlib


def idempotency_key(saga: str, run: str, step: str, index: str) -> str:
    """Shaped like a UUID, which is what most services that take such a key accept."""
    h = hashlib.sha256(f"{saga}#{step}#{index}:{run}".encode()).hexdigest()
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-8{h[17:20]}-{h[20:32]}"
