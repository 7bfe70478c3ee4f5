"""A small structured IR in single-assignment form."""
