"""The journal: a run's items in the progress table, the rules for changing them, and the stores that hold them."""
