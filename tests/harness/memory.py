"""How much memory a call takes."""

import tracemalloc


def peak_memory(function, /, *args, **kwargs):
    """In bytes."""
    tracemalloc.start()
    try:
        function(*args, **kwargs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
