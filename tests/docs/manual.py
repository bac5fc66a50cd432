"""The manual's pages and their code blocks."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted({*ROOT.glob("*.md"), *ROOT.glob("[!.]*/*.md")})  # with the folders' own READMEs
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def file(self):
        """A block that begins with a comment such as `# model.py` is a file for the reader to save."""
        named = re.match(r"# (\w+\.(?:py|toml))\b", self.text)
        return named and named[1]

    @property
    def commands(self):
        """A shell block's lines, joined where they are continued, and without comments."""
        lines = (re.sub(r"(^|\s)#.*", "", line) for line in self.text.replace("\\\n", " ").splitlines())
        return [line.strip() for line in lines if line.strip()]


def blocks(pages, *languages):
    found = []
    for page in pages:
        text = page.read_text()
        for match in FENCED.finditer(text):
            line = text.count("\n", 0, match.start()) + 1
            found.append(Block(str(page.relative_to(ROOT)), line, match[1], dedent(match[2])))
    return [block for block in found if not languages or block.language in languages]


def run(language, text, folder, **env):
    """What a reader who has activated the virtual environment sees."""
    program = {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable]}[language]
    done = subprocess.run(
        [*program, "-c", text],
        cwd=folder,
        env=os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, f"{text}\n{done.stdout}"
    assert "Traceback" not in done.stdout
    return done.stdout
