"""Runs a saga on this computer: its real definition and handlers, on a simulator of Step Functions.

`LocalRunner` (runner.py) is the entry point. It drives a `LocalBackend` (backend.py), which stands in for AWS.
Everything that watches or disturbs a run is an `Interceptor` (interceptors.py), the injected faults included.
"""
