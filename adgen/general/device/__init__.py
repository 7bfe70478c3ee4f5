"""The general form on CuPy.

Arrays and scalars stay on the device until Python itself needs a number. The checks that keep NumPy's errors
share one wait, at the end of the call or before an effect, except where the user's code could catch them.
"""
