"""The input of the onboarding saga."""

from pydantic import BaseModel

from backends.tables import Name


class Applicant(BaseModel):
    user_id: Name
    email: Name
    document: Name
    """The verifier's reference for the identity document that the user uploaded."""
    plan: Name
