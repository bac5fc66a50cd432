"""What can be checked without running anything: links, settings and command lines."""

import inspect
import re
import shlex
import tomllib

import click
import pytest

import doctoragents_local
from doctoragents_local.cli import main
from doctoragents_local.data.config import Config
from tests.docs.manual import FENCED, MANUAL, PAGES, ROOT, blocks

PLACEHOLDERS = {"N": "1", "COMMAND": "check"}


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCED.sub("", target.read_text()), re.M)
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in slugs, f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *pages = MANUAL
    assert [page.name for page in pages if f"]({name(page)})" not in readme.read_text()] == []


def test_every_block_says_what_it_is():
    """Or it would escape its test. Only `text` and `xml`, which show output, have none."""
    known = ("sh", "python", "toml", "text", "xml")
    assert [str(block) for block in blocks(MANUAL) if block.language not in known] == []


@pytest.mark.parametrize("block", blocks(PAGES, "toml"), ids=str)
def test_settings_are_accepted(block):
    shown = tomllib.loads(block.text)
    rest = {"cohort": {"path": "cohort.csv", "static": ["age"]}}
    assert Config.model_validate(rest | shown).model_fields_set >= shown.keys()


def parse(words, whole):
    """As click would, but nothing runs. A mention in a sentence need not be `whole`."""
    command, context = main, None
    while not {"--help", "--version"} & set(words[:1]):
        try:
            context = command.make_context(command.name, list(words), parent=context)
        except (click.MissingParameter, click.exceptions.NoArgsIsHelpError):
            if whole:
                raise
            return
        except click.BadOptionUsage as error:
            if whole or error.option_name != words[-1]:  # it names an option without giving the value
                raise
            return
        if not isinstance(command, click.Group):
            return
        rest = command.make_parser(context).parse_args(list(words))[1]
        _, command, words = command.resolve_command(context, rest)


def command_lines(page):
    """Each call of dal as its arguments, and whether it stands in a block."""
    spans = re.findall(r"`([^`]+)`", FENCED.sub("", page.read_text()))
    lines = [(" ".join(span.split()), False) for span in spans]
    lines += [(line, True) for block in blocks([page], "sh") for line in block.commands]
    for line, whole in lines:
        for call in re.findall(r"(?:^|&& |; |\| |bin/|--rm |=\S+ )dal ([^&;|>]*)", line):
            words = shlex.split(re.sub(r"[\[\]…]|\.\.\.", "", call))
            yield [PLACEHOLDERS.get(word, word) for word in words], whole


def test_command_lines_parse():
    calls = [(page, *call) for page in PAGES for call in command_lines(page)]
    assert len(calls) > 50
    wrong = []
    for page, words, whole in calls:
        try:
            parse(words, whole)
        except click.UsageError as error:
            wrong.append(f"{name(page)}: dal {shlex.join(words)}: {error.format_message()}")
    assert wrong == []


@pytest.mark.parametrize(
    "line", ["optimise", "optimize --step 1", "optimize --backend gpt", "releases use", "-C a models get"]
)
def test_a_wrong_command_line_does_not_parse(line):
    with pytest.raises(click.UsageError):
        parse(line.split(), whole=True)


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/commands.md").read_text()
    assert [command for command in main.commands if not re.search(rf"`{command}\b", page)] == []


def test_the_reference_has_every_method_and_argument_of_the_api(tmp_path):
    sections = dict(re.findall(r"^## (.*)\n([^#]*(?:#[^#]+)*)", (ROOT / "docs/api.md").read_text(), re.M))
    study = doctoragents_local.Study(tmp_path)
    for heading, owner in {"Study": study, "Study.trajectory": study.trajectory}.items():
        rows = dict(re.findall(r"^\| `(?:Study\.)?(\w+)` \|([^|]*)", sections[heading], re.M))
        methods = {name: each for name, each in inspect.getmembers(owner, callable) if name[0] != "_"}
        assert rows.keys() == methods.keys()
        for name, method in methods.items():
            listed = rows[name] + (rows["predict"] if "the same" in rows[name] else "")
            arguments = inspect.signature(method).parameters.keys() - {"options"}
            assert [each for each in arguments if f"`{each}`" not in listed] == [], name
    page = "".join(sections.values())
    assert [name for name in doctoragents_local.__all__ if f"`{name}" not in page] == []
