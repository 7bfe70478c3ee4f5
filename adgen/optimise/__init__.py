"""Passes from IR to IR, one a file. The program is right with any of them switched off."""
