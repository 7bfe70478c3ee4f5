"""The general form on CuPy.

Arrays and floats stay on the device. Integers and booleans are fetched, since Python counts and branches with
them. Checks are made at once, so that the errors which NumPy raises can be caught as they can on the host.
"""
