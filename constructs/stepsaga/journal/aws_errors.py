"""Journal: reads AWS's error codes without importing botocore, which a local run does not need."""

DENIED = ("AccessDenied", "AccessDeniedException")


def code_of(error: Exception) -> str:
    """Return the code of an error from AWS. It is empty for any other exception."""
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code", "") if isinstance(response, dict) else ""
