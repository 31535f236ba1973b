"""Interceptors that several tests share."""

from stepsaga.testing import Interceptor
from stepsaga.testing.interceptors import Unavailable


def hooks(**methods):
    """An interceptor with these functions as its methods, each without `self`."""
    assert all(hasattr(Interceptor, name) for name in methods), methods
    interceptor = Interceptor()
    vars(interceptor).update(methods)
    return interceptor


def on_store(store):
    """Keeps the journal in another store."""
    return hooks(store=lambda request, proceed: request.send_to(store))


def unavailable(request, proceed):
    raise Unavailable("injected")


class Starts(Interceptor):
    """Notes the run of each execution that is to start, and loses the start unless `allowed`."""

    def __init__(self):
        self.runs, self.allowed = [], False

    def start_execution(self, start, proceed):
        self.runs.append(start.run)
        return proceed(start) if self.allowed else None
