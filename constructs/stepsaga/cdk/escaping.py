"""Escapes the value of a CDK token for use inside a JSON string of a definition.

CloudFormation pastes `DefinitionSubstitutions` into the definition as they are, so a quote or a newline in one would
make the definition invalid JSON, or change its meaning.
"""

import json
from typing import Any

import jsii
from aws_cdk import CfnResource, IAnyProducer, IResolveContext, Lazy, Reference, Token, Tokenization

# The backslash comes first, because escaping the others adds backslashes.
_SPECIAL_CHARACTERS = '\\"\n\r\t'
_IDENTIFIERS = ("Ref", "Arn", "Id", "Name", "Url")


def json_escaped(token: str) -> str:
    """Return a token for the same text, escaped as JSON requires, without the surrounding quotes."""
    reference = Tokenization.reverse_complete_string(token)
    if isinstance(reference, Reference) and _is_identifier(reference):
        return token
    return Token.as_string(Lazy.uncached_any(_Escaped(token)))


def _is_identifier(reference: Reference) -> bool:
    """Return whether a reference gives the name or ARN of one of AWS's own resources, which never needs escaping."""
    target = reference.target
    kind = target.cfn_resource_type if isinstance(target, CfnResource) else ""
    is_built_in = kind.startswith("AWS::") and not kind.startswith("AWS::CloudFormation::")
    return is_built_in and reference.display_name.endswith(_IDENTIFIERS)


@jsii.implements(IAnyProducer)
class _Escaped:
    def __init__(self, token: str) -> None:
        self._token = token

    def produce(self, context: IResolveContext) -> Any:
        return _escape(context.resolve(self._token))


def _escape(value: Any) -> Any:
    match value:
        case str():
            return json.dumps(value, ensure_ascii=False)[1:-1]
        case {"Fn::Join": [separator, list(parts)]}:
            return {"Fn::Join": [_escape(separator), [_escape(part) for part in parts]]}
        case {"Ref": str(name)} if name.startswith("AWS::"):
            return value
        case dict():
            # Only the deploy knows this text, so CloudFormation has to replace each character.
            for character in _SPECIAL_CHARACTERS:
                value = {"Fn::Join": [_escape(character), {"Fn::Split": [character, value]}]}
    return value
