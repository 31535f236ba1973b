"""A deterministic simulator of JSONata-mode Amazon States Language on a virtual clock."""

from .errors import DefinitionError, InvalidToken, TaskError
from .execution import Execution
from .expressions import evaluate
from .machine import Simulator

__all__ = ["DefinitionError", "Execution", "InvalidToken", "Simulator", "TaskError", "evaluate"]
