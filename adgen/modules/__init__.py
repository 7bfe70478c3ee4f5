"""Derivative modules made ahead of time, from files that are parsed and never run."""
