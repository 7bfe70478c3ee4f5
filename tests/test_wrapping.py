"""Long generated lines are broken without a change of meaning."""

import ast

import pytest

from adgen.backends.python.wrapping import WIDTH, wrapped

NAMES = ", ".join(f"saved{i}" for i in range(30))
LAYERS = ", ".join(f'rebuild(Dense, {{"weights, (": weights{i}_b, "bias": bias{i}_b}})' for i in range(4))


@pytest.mark.parametrize(
    "line",
    [
        f"tape.append(({NAMES}))",
        f"{NAMES} = tape.pop()",
        f"return {NAMES}",
        f"return (out, out2), ({NAMES},)",
        f'model_b = rebuild(Model, {{"layers": [{LAYERS}]}})',
    ],
)
def test_a_long_line_keeps_its_meaning(line):
    lines = wrapped(f"    {line}")
    assert max(map(len, lines)) <= WIDTH
    assert ast.dump(ast.parse("\n".join(["if x:", *lines])).body[0].body[0]) == ast.dump(
        ast.parse(line).body[0]
    )


@pytest.mark.parametrize("line", [f"# {NAMES}", f"for i in zip({NAMES}):", f'text = "({NAMES})"'])
def test_comments_heads_and_text_are_left_alone(line):
    assert wrapped(line) == [line]


def test_a_formula_goes_below_its_target_whole():
    formula = f"f({NAMES[:46]}) - g({NAMES[:46]})"
    assert wrapped(f"a_long_name[1:-1] += {formula}") == ["a_long_name[1:-1] += (", f"    {formula}", ")"]
