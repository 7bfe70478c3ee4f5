"""Tables of cases for the derivative rules."""
