"""Local runs: finds the points between the effects of one call of a user's function, and interrupts the call there."""
