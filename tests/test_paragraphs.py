"""adgen reads its own rules and helpers a paragraph at a time, which relies on how they are laid out."""

import ast
from pathlib import Path

import adgen
from adgen.paragraphs import paragraphs


def outline(statements):
    return [(type(node), node.lineno, node.end_lineno) for node in statements]


def test_each_function_of_the_package_is_a_paragraph():
    for path in Path(adgen.__file__).parent.rglob("*.py"):
        text = path.read_text("utf-8")
        parsed = [paragraph.parse() for paragraph in paragraphs(text)]
        assert outline(sum(parsed, [])) == outline(ast.parse(text).body), path
        for statements in parsed:
            assert len(statements) == 1 or ast.FunctionDef not in map(type, statements), path


def test_the_statement_around_each_lambda_parses_alone():
    for path in Path(adgen.__file__).parent.rglob("*.py"):
        for paragraph in (each for each in paragraphs(path.read_text("utf-8")) if "lambda" in each.text):
            for statement in paragraph.parse():
                for node in (node for node in ast.walk(statement) if isinstance(node, ast.Lambda)):
                    assert outline([statement])[0] in outline(paragraph.around(node.lineno).parse()), path
