"""The compiler: turns a plan into typed states, and emits them as States Language with a manifest of what they call.

docs/compiler.md follows a saga through these stages.
"""

from stepsaga.compiler.machine import compile_saga
from stepsaga.compiler.manifest import CONTROL, Compiled, ExternalTarget, Function, Site

__all__ = ["CONTROL", "Compiled", "ExternalTarget", "Function", "Site", "compile_saga"]
