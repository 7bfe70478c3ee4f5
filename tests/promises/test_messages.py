"""What a refusal tells its reader."""

import pytest

import adgen

MODEL = """\
import struct

def advance(theta):
    state = struct.pack("d", theta)
    return struct.unpack("d", state)[0]

def loss(w):
    return advance(2 * w) ** 2
"""


def test_a_refusal_gives_the_line_the_chain_and_a_remedy(module_from, options):
    module = module_from(MODEL)
    with pytest.raises(adgen.DifferentiationError) as refusal:
        adgen.grad(module.loss, **options)(1.0)
    first, line, carets, chain, remedy = str(refusal.value).splitlines()
    assert first.startswith(f"{module.__file__}:4:13: cannot differentiate the call to `struct.pack`")
    assert line == '    state = struct.pack("d", theta)'
    assert carets == "            ^^^^^^^^^^^^^^^^^^^^^^^"
    assert chain == f"  reached from loss ({module.__name__}.py:8)"
    assert "@adgen.rule(struct.pack)" in remedy and "adgen.constant" in remedy
