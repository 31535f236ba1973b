"""Finds the SagaMachine that deploys a saga in a user's CDK app, so that the command line can run it locally."""

from types import ModuleType

from constructs import Construct

from stepsaga.cdk.machine import SagaMachine
from stepsaga.errors import SagaError
from stepsaga.saga import Saga


def find_machine_in_app(module: ModuleType, app: str, saga: Saga) -> SagaMachine | None:
    """Return the one machine that deploys the saga, or None if the app does not deploy it.

    Args:
        module: The imported app. Every construct tree that one of its variables belongs to is searched.
        app: The app's file or module name as the user wrote it, for error messages.
        saga: The saga to look for.
    """
    roots = dict.fromkeys(value.node.root for value in vars(module).values() if isinstance(value, Construct))
    if not roots:
        raise SagaError(f"{app} has no App or construct at module level, so its sagas cannot be found; add one")
    constructs = (construct for root in roots for construct in root.node.find_all())
    found = [machine for machine in constructs if isinstance(machine, SagaMachine) and machine.saga is saga]
    if len(found) > 1:
        paths = ", ".join(machine.node.path for machine in found)
        raise SagaError(f"{app} deploys {saga.name} more than once ({paths}); name one as {app}:VARIABLE")
    return found[0] if found else None
