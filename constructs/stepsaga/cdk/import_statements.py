"""Reads a module's source to find what it certainly imports, for the check of a bundle. Nothing is executed."""

import ast
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_CATCH_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Import:
    """One name of an import statement.

    Args:
        module: The absolute name of the module.
        member: The `b` of `from a import b`, which may be a submodule or any other attribute. Otherwise None.
        line: The statement's line.
    """

    module: str
    member: str | None
    line: int


class SourceModule:
    """A module's parsed source.

    Args:
        name: The module's dotted name.
        file: Its source file.

    Attributes:
        changes_path: Whether it refers to `sys.path` or `site.addsitedir`, after which any import might succeed.
    """

    def __init__(self, name: str, file: Path) -> None:
        self.name, self.file = name, file
        self._package = name if file.stem == "__init__" else name.rpartition(".")[0]
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(file.read_bytes())
        except SyntaxError:
            # The runtime may have a newer Python than this one.
            self._tree = ast.Module([], [])
        nodes = list(ast.walk(self._tree))
        used = {_dotted(node) for node in nodes if isinstance(node, ast.Attribute)}
        self.changes_path = not used.isdisjoint({"sys.path", "site.addsitedir"})
        self._functions = {node.name: node for node in self._tree.body if isinstance(node, _FUNCTIONS)}
        self._functions_at_any_depth = [node for node in nodes if isinstance(node, _FUNCTIONS)]
        self._aliases = self._aliases_in(self._tree.body)

    @cached_property
    def run_by_import(self) -> list[Import | str]:
        """What importing the module certainly imports, and the dotted names of the functions that it calls."""
        return list(self._effects(self._tree.body, ()))

    def run_by_call(self, function: str) -> Iterator[Import | str]:
        """Yield the same for a call of a function that the module defines, or has imported from another."""
        if function in self._functions:
            yield from self._effects(self._functions[function].body, ())
        elif function in self._aliases:
            yield self._aliases[function]

    def run_by_step(self, line: int) -> Iterator[Import | str]:
        """Yield the same for the step's function that starts at this line, with the branches that its data chooses."""
        for node in self._functions_at_any_depth:
            if min(it.lineno for it in (node, *node.decorator_list)) == line:
                parameters = {it.arg for it in ast.walk(node.args) if isinstance(it, ast.arg)}
                yield from self._effects(node.body, parameters)

    def _effects(self, body: Sequence[ast.stmt], parameters: Collection[str]) -> Iterator[Import | str]:
        nodes = list(_certain_nodes(body, parameters))
        aliases = self._aliases | self._aliases_in(nodes)
        for node in nodes:
            if isinstance(node, ast.Import):
                yield from (Import(it.name, None, node.lineno) for it in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (Import(self._absolute(node), it.name, node.lineno) for it in node.names)
            elif isinstance(node, ast.Call) and (called := _dotted(node.func)):
                first, dot, rest = called.partition(".")
                yield aliases[first] + dot + rest if first in aliases else f"{self.name}.{called}"

    def _aliases_in(self, nodes: Sequence[ast.AST]) -> dict[str, str]:
        """Return the dotted name of what each import statement binds, by the name that it is bound to."""
        aliases = {}
        for node in nodes:
            if isinstance(node, ast.Import):
                for it in node.names:
                    top = it.name.partition(".")[0]
                    aliases[it.asname or top] = it.name if it.asname else top
            elif isinstance(node, ast.ImportFrom):
                aliases |= {it.asname or it.name: f"{self._absolute(node)}.{it.name}" for it in node.names}
        return aliases

    def _absolute(self, node: ast.ImportFrom) -> str:
        parts = self._package.split(".")
        above = parts[: len(parts) - node.level + 1] if node.level else []
        return ".".join(filter(None, (*above, node.module)))


def _certain_nodes(body: Sequence[ast.AST], parameters: Collection[str]) -> Iterator[ast.AST]:
    """Yield the nodes that run whatever the environment is, and whose ImportError nothing would handle.

    Args:
        body: The nodes, in the order in which they run.
        parameters: A step's parameters. A branch that they choose is taken by some run, so it counts as certain.
    """
    for node in body:
        if isinstance(node, (*_FUNCTIONS, ast.Lambda)) or _handles_a_missing_module(node):
            continue
        if isinstance(node, ast.If | ast.IfExp | ast.Match | ast.BoolOp):
            test = node.values[0] if isinstance(node, ast.BoolOp) else next(ast.iter_child_nodes(node))
            if not any(isinstance(it, ast.Name) and it.id in parameters for it in ast.walk(test)):
                yield from _certain_nodes([test], parameters)
                if any(isinstance(it, ast.Return) for it in _outside_functions(node)):
                    return
                continue
        yield node
        children = [it for it in ast.iter_child_nodes(node) if not isinstance(it, ast.ExceptHandler)]
        yield from _certain_nodes(children, parameters)


def _handles_a_missing_module(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        calls = [it.context_expr for it in node.items if isinstance(it.context_expr, ast.Call)]
        return any(_dotted(call.func).endswith("suppress") and _names_import_error(call) for call in calls)
    return isinstance(node, ast.Try | ast.TryStar) and any(
        (handler.type is None or _names_import_error(handler.type)) and not isinstance(handler.body[-1], ast.Raise)
        for handler in node.handlers
    )


def _names_import_error(node: ast.AST) -> bool:
    return any(isinstance(it, ast.Name) and it.id in _CATCH_A_MISSING_MODULE for it in ast.walk(node))


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _FUNCTIONS):
            yield child
            yield from _outside_functions(child)


def _dotted(node: ast.AST) -> str:
    """Return `a.b.c` for that expression, and an empty string for an expression of any other kind."""
    if isinstance(node, ast.Attribute):
        return f"{owner}.{node.attr}" if (owner := _dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""
