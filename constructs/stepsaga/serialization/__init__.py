"""Turning users' values into JSON text and back, without changing them."""
