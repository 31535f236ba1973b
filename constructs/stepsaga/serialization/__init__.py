"""Turning users' values into JSON text and back, without changing them. docs/values.md describes the rules."""
