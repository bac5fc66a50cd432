"""Rules of the source that neither ruff nor import-linter can check."""

import ast
from collections import Counter
from pathlib import Path

import doctoragents_local

FILES = sorted(Path(doctoragents_local.__file__).parent.rglob("*.py"))
TOP = [node for path in FILES for node in ast.parse(path.read_text()).body]
CLASSES = [node for node in TOP if isinstance(node, ast.ClassDef) and node.name[0] != "_"]


def test_a_public_class_name_means_one_thing():
    names = Counter(node.name for node in CLASSES)
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_every_public_function_has_a_docstring_or_overrides_one_that_does():
    functions = [node for node in TOP if isinstance(node, ast.FunctionDef)]
    methods = [each for node in CLASSES for each in node.body if isinstance(each, ast.FunctionDef)]
    inherited = {each.name for each in methods if ast.get_docstring(each)}
    wanted = [*functions, *(each for each in methods if each.name not in inherited)]
    assert [each.name for each in wanted if each.name[0] != "_" and not ast.get_docstring(each)] == []
