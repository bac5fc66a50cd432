from types import SimpleNamespace

import pytest

from doctoragents_local.data.config import Llm
from doctoragents_local.llm.choice import LlmChoice, LlmFlags, choose_llm

EARLIER = SimpleNamespace(backend="vllm", name="served", preset="preset", url="old")


@pytest.mark.parametrize(
    ("table", "flags", "backend"),
    [
        ({}, {}, None),
        ({"url": "a"}, {}, "vllm"),
        ({}, {"url": "a"}, "vllm"),
        ({"backend": "transformers"}, {"url": "a"}, "vllm"),
        ({"backend": "none", "url": "a"}, {}, "none"),
        ({"url": "a"}, {"backend": "none", "url": "b"}, "none"),
    ],
)
def test_an_address_is_never_ignored_for_want_of_a_back_end(tmp_path, table, flags, backend):
    assert choose_llm(Llm(**table), tmp_path, LlmFlags(**flags)).backend == backend


@pytest.mark.parametrize(
    ("table", "flags", "pinned", "chosen"),
    [
        ({}, {}, False, ("vllm", "served", "old")),
        ({"backend": "none"}, {}, False, ("vllm", "served", "old")),
        ({"model": "table", "url": "new"}, {}, False, ("vllm", "table", "new")),
        ({"model": "table"}, {"model": "flag"}, False, ("vllm", "flag", "old")),
        ({"backend": "transformers"}, {}, False, ("transformers", "preset", "old")),
        ({"backend": "transformers", "model": "table", "url": "new"}, {}, True, ("vllm", "served", "new")),
        ({}, {"backend": "transformers"}, True, ("transformers", "preset", "old")),
    ],
)
def test_flags_come_before_the_table_and_that_before_an_earlier_llm(tmp_path, table, flags, pinned, chosen):
    choice = choose_llm(
        Llm(**table), tmp_path, LlmFlags(**flags), earlier=EARLIER, pinned=pinned, required=True
    )
    assert choice == LlmChoice(*chosen)


def test_the_tables_paths_are_the_studys_and_its_guards_always_hold(tmp_path):
    (tmp_path / "mine").mkdir()
    table = Llm(model="mine", url="a", hosts=("gpu",), ca_file="ca.pem")
    guards = ("gpu",), str(tmp_path / "ca.pem")
    assert choose_llm(table, tmp_path) == LlmChoice("vllm", str(tmp_path / "mine"), "a", *guards)
    assert choose_llm(table, tmp_path, LlmFlags(model="mine")).model == "mine"
    assert LlmChoice.exactly(table, tmp_path, LlmFlags("vllm")) == LlmChoice("vllm", None, None, *guards)
