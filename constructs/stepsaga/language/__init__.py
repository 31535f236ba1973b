"""The description that a user writes, and the checked plan that it resolves to."""
