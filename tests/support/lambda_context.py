"""The `context` argument for a handler that a test calls itself."""

from types import SimpleNamespace


def with_time_left(seconds):
    return SimpleNamespace(get_remaining_time_in_millis=lambda: seconds * 1000)
