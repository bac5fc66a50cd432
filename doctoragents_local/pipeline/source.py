"""A Python file as a list of named definitions that can be added, replaced and removed.

Nothing here runs the source: it is only parsed.
"""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self

_PREAMBLE = "from __future__ import annotations"


class SourceError(Exception):
    """The source breaks the pipeline contract. The message is meant for its author."""


@dataclass(frozen=True)
class Block:
    """One top-level statement."""

    kind: Literal["import", "helper", "function"]
    defines: frozenset[str]
    uses: frozenset[str]
    text: str

    def displaces(self, other: "Block") -> bool:
        """Return whether this statement takes the place of the other one in a file."""
        # `import sklearn.svm` and `import sklearn.tree` bind one name, and both are needed.
        dotted = all(b.text.startswith("import ") and " as " not in b.text for b in (self, other))
        return self.text == other.text if dotted else bool(self.defines & other.defines)


@dataclass(frozen=True)
class Module:
    """A Python file: its docstring and its top-level statements."""

    doc: str
    blocks: tuple[Block, ...]

    @classmethod
    def parse(cls, source: str) -> Self:
        """Split source into statements. Anything but imports and definitions is a `SourceError`."""
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise SourceError(f"The code is not valid Python: {error}") from None
        doc = ast.get_docstring(tree)
        lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        blocks: list[Block] = []
        for node in tree.body[doc is not None :]:
            for block in _blocks(node, lines):
                if block.kind != "import" and any(block.displaces(earlier) for earlier in blocks):
                    raise SourceError(f"Line {node.lineno}: {min(block.defines)} is defined twice.")
                blocks.append(block)
        return cls(doc or "", tuple(dict.fromkeys(blocks)))

    @property
    def functions(self) -> list[str]:
        """The names of the public functions, in order."""
        return [min(block.defines) for block in self.blocks if block.kind == "function"]

    @property
    def names(self) -> set[str]:
        """Every name that the file defines or imports."""
        return {name for block in self.blocks for name in block.defines}

    @property
    def source(self) -> str:
        """The file's text, with its imports sorted at the top."""
        imports = sorted(b.text for b in self.blocks if b.kind == "import")
        head = [*([docstring(self.doc)] if self.doc else []), _PREAMBLE, "\n".join(imports)]
        body = [b.text for b in self.blocks if b.kind != "import"]
        return "\n\n\n".join(["\n\n".join(filter(None, head)), *body]) + "\n"

    def block(self, name: str) -> Block:
        """Return the statement that defines this name."""
        return next(block for block in self.blocks if name in block.defines)

    def text(self, name: str) -> str:
        """Return the source of the statement that defines this name."""
        return self.block(name).text

    def unit(self, name: str) -> str:
        """Return the source of one function with all that it needs. Workers run it, and caches key on it."""
        return replace(self.keeping([name]), doc="").source

    def keeping(self, functions: Iterable[str]) -> Self:
        """Return the file with only these functions, and the definitions that they reach."""
        needed = set(functions)
        while new := {n for b in self.blocks if b.defines & needed for n in b.uses} - needed:
            needed |= new
        return replace(self, blocks=tuple(b for b in self.blocks if b.defines & needed))

    def merged(self, other: "Module") -> Self:
        """Return the file with the other's definitions, each in its namesake's place or else at the end."""
        blocks = list(self.blocks)
        for new in other.blocks:
            place = next((i for i, old in enumerate(blocks) if new.displaces(old)), len(blocks))
            blocks = [*blocks[:place], new, *(old for old in blocks[place:] if not new.displaces(old))]
        return replace(self, blocks=tuple(blocks))

    def fingerprint(self, name: str) -> str:
        """Return a hash of a function that ignores its name, comments, docstrings and layout."""
        tree = ast.parse(self.unit(name))
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                node.body = node.body[ast.get_docstring(node) is not None :]
                node.returns = None
                node.name = "" if node.name == name else node.name
            elif isinstance(node, ast.arg):
                node.annotation = None
        statements = sorted(ast.dump(n) for n in tree.body if not isinstance(n, ast.Import | ast.ImportFrom))
        return hashlib.sha256("\n".join(statements).encode()).hexdigest()


def docstring(text: str) -> str:
    """Return any text as a docstring that it cannot break out of."""
    printable = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    return '"""' + printable.replace("\\", "\\\\").replace('"', '\\"') + '"""'


def _blocks(node: ast.stmt, lines: list[str]) -> Iterator[Block]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from _imports(node)
        return
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        defines = [node.name]
        first = min([node.lineno, *(d.lineno for d in node.decorator_list)])
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        defines = [n.id for t in targets for n in _names(t) if isinstance(n.ctx, ast.Store)]
        first = node.lineno
    else:
        defines = []
    if not defines or node.col_offset:
        raise SourceError(
            f"Line {node.lineno}: only imports, constants, classes and functions may stand at the top level, "
            "one to a line."
        )
    while first > 1 and lines[first - 2].startswith("#"):
        first -= 1
    public = isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    yield Block(
        "function" if public else "helper",
        frozenset(defines),
        frozenset(n.id for n in _names(node)),
        "\n".join(lines[first - 1 : node.end_lineno]),
    )


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[Block]:
    """One block a name, so that unused ones can go."""
    if isinstance(node, ast.ImportFrom) and node.module == "__future__":
        return
    for alias in node.names:
        if alias.name == "*":
            raise SourceError(f"Line {node.lineno}: import names one by one, not with *.")
        single = (
            ast.Import([alias])
            if isinstance(node, ast.Import)
            else ast.ImportFrom(node.module, [alias], node.level)
        )
        bound = alias.asname or alias.name.partition(".")[0]
        yield Block("import", frozenset([bound]), frozenset(), ast.unparse(single))


def _names(node: ast.AST) -> list[ast.Name]:
    return [n for n in ast.walk(node) if isinstance(n, ast.Name)]
