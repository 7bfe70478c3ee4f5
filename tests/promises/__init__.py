"""What a user may rely on, tested through the Python API."""
