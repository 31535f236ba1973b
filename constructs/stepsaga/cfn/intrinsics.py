"""Template reading: evaluates CloudFormation's intrinsic functions, such as `Ref` and `Fn::Join`.

`Resolver` knows what the functions mean, and asks a subclass for the values that they refer to. `SymbolicResolver`
answers with the references' names, and `template.Template` with the names and ARNs that a deploy would give.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

_SUB_VARIABLE = re.compile(r"\$\{([^!}][^}]*)\}")


class Resolver(ABC):
    """Replaces the intrinsic functions in a value of a template with their results."""

    def resolve(self, value: Any) -> Any:
        """Evaluate every intrinsic function in a value, and leave out the parts that are `AWS::NoValue`.

        Args:
            value: Any JSON value from a template.
        """
        if isinstance(value, list):
            return [resolved for resolved in map(self.resolve, value) if resolved is not None]
        if isinstance(value, str) and "{{resolve:" in value:
            return self._dynamic_reference(value)
        if not isinstance(value, dict):
            return value
        if len(value) == 1 and ((function := next(iter(value))) == "Ref" or function.startswith("Fn::")):
            return self._call(function, value[function])
        return {key: resolved for key, inner in value.items() if (resolved := self.resolve(inner)) is not None}

    def _call(self, function: str, arguments: Any) -> Any:
        if function == "Fn::If":
            condition, if_true, if_false = arguments
            return self.resolve(if_true if self._holds({"Condition": condition}) else if_false)
        result = None
        match function, self.resolve(arguments):
            case "Ref", "AWS::NoValue":
                return None
            case "Ref", name:
                result = self._ref(name)
            case "Fn::GetAtt", [logical_id, name]:
                result = self._attribute(logical_id, name)
            case "Fn::Join", [separator, list(parts)]:
                result = separator.join(map(str, parts))
            case "Fn::Split", [separator, text]:
                result = text.split(separator)
            case "Fn::Select", [position, list(parts)] if int(position) < len(parts):
                result = parts[int(position)]
            case "Fn::Sub", str(text):
                result = self._substitute(text, {})
            case "Fn::Sub", [text, variables]:
                result = self._substitute(text, variables)
            case "Fn::FindInMap", [mapping, key, name, *_] if key in self._section("Mappings").get(mapping, ()):
                return self.resolve(self._section("Mappings")[mapping][key].get(name))
            case "Fn::ImportValue", name:
                result = self._export(name)
            case "Fn::GetStackOutput", {"StackName": stack, "OutputName": output}:
                result = self._stack_output(stack, output)
        return self._unknown({function: arguments}) if result is None else result

    def _holds(self, condition: Any) -> bool:
        match condition:
            case {"Condition": name}:
                return self._holds(self._section("Conditions")[name])
            case {"Fn::Equals": [left, right]}:
                return bool(self.resolve(left) == self.resolve(right))
            case {"Fn::Not": [inner]}:
                return not self._holds(inner)
            case {"Fn::And": parts}:
                return all(map(self._holds, parts))
            case {"Fn::Or": parts}:
                return any(map(self._holds, parts))
        return bool(condition)

    def _substitute(self, text: str, variables: Mapping[str, Any]) -> str:
        def value_of(variable: re.Match[str]) -> str:
            if variable[1] in variables:
                return str(variables[variable[1]])
            name, _, attribute = variable[1].partition(".")
            return str(self.resolve({"Fn::GetAtt": [name, attribute]} if attribute else {"Ref": name}))

        return _SUB_VARIABLE.sub(value_of, text).replace("${!", "${")

    # A subclass supplies the values. Where it returns None, the result is what `_unknown` gives.

    @abstractmethod
    def _ref(self, name: str) -> Any:
        """Return the value of a resource, a parameter or a pseudo parameter."""

    @abstractmethod
    def _attribute(self, logical_id: str, name: str) -> Any:
        """Return an attribute of a resource."""

    @abstractmethod
    def _export(self, name: str) -> Any:
        """Return the value that another stack exports under this name."""

    @abstractmethod
    def _unknown(self, call: dict[str, Any]) -> str:
        """Return a stand-in for the result of a call that cannot be evaluated before a deploy."""

    def _stack_output(self, stack: str, name: str) -> Any:
        """Return an output of another stack."""
        return None

    def _dynamic_reference(self, text: str) -> str:
        """Return a stand-in for text in which CloudFormation replaces `{{resolve:...}}` with a parameter or secret."""
        return text

    def _section(self, name: str) -> Mapping[str, Any]:
        """Return a top-level section of the template, such as "Conditions"."""
        return {}


class SymbolicResolver(Resolver):
    """Turns each intrinsic function into text that names what it refers to, such as `${Orders.Arn}/index/*`.

    Two templates give the same text where they mean the same value, so the texts can be compared.

    Args:
        reference: The format for a reference to a resource, an attribute or a parameter. The default is the syntax of
            `Fn::Sub`.
        export: The format for the name of another stack's export.
    """

    def __init__(self, reference: str = "${{{}}}", export: str = "${{{}}}") -> None:
        self._reference_format = reference
        self._export_format = export

    def _call(self, function: str, arguments: Any) -> Any:
        # The other functions look into their arguments, which needs the real values and not their names.
        if function in ("Ref", "Fn::GetAtt", "Fn::Join", "Fn::Sub", "Fn::ImportValue"):
            return super()._call(function, arguments)
        return self._unknown({function: arguments})

    def _ref(self, name: str) -> str:
        return self._reference_format.format(name)

    def _attribute(self, logical_id: str, name: str) -> str:
        return self._reference_format.format(f"{logical_id}.{name}")

    def _export(self, name: str) -> str:
        return self._export_format.format(name)

    def _unknown(self, call: dict[str, Any]) -> str:
        return json.dumps(call, separators=(",", ":"))


def referenced_names(text: str) -> set[str]:
    """Return the logical IDs and parameter names that a text refers to.

    Args:
        text: Text in the syntax of `Fn::Sub`, which is what a `SymbolicResolver` gives by default.
    """
    return {variable.partition(".")[0] for variable in _SUB_VARIABLE.findall(text)}
