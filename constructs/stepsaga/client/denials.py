"""Client: recognizes IAM's refusals without importing botocore, which a local run does not need."""

DENIED = ("AccessDenied", "AccessDeniedException")


def error_code(error: Exception) -> str | None:
    """Return the code of an error from AWS, and None for any other exception."""
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None
