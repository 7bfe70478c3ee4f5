"""The general form: derivatives of programs whose structure is known only at run time."""
