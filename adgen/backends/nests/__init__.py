"""Loop nests over buffers, and their fusion."""
