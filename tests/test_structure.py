"""Rules of the source that neither ruff nor import-linter can check."""

import ast
from collections import Counter
from pathlib import Path

import doctoragents_local


def test_a_public_class_name_means_one_thing():
    modules = [ast.parse(path.read_text()) for path in Path(doctoragents_local.__file__).parent.rglob("*.py")]
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
