"""Rules for SciPy. Each file loads once the part of SciPy that it is named after has been imported."""
