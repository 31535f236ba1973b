"""The language: what a user writes, the checks on it, and the plan that it is lowered to."""
