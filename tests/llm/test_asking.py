"""The retry rule and the prompt fitter."""

import pytest

from doctoragents_local.llm import asking
from doctoragents_local.llm.fitting import shortened, with_lists_cut
from doctoragents_local.llm.protocol import Reply
from tests.llm.digits import Score
from tests.support import Scripted

CUT = Reply('{"sco', "length", 3, 2, 1.0)


def test_only_unusable_replies_are_tried_again_and_three_times_in_all(ask):
    llm = Scripted(Score=[CUT, {"score": 1}, {"score": 11}, {"score": 2}, CUT, {"score": 12}])
    responses = asking.ask(llm, [ask(user, output=Score) for user in "abc"])
    assert [request.user for request in llm.requests] == list("abcacc")
    assert [(each.value and each.value.score, each.finish) for each in responses] == [
        (2, "stop"),
        (1, "stop"),
        (None, "invalid"),
    ]
    assert [each.reply.reply_tokens for each in responses] == [12, 10, 22]


def test_a_retry_samples_afresh_with_the_tokens_that_the_context_has(ask):
    llm = Scripted(context=260, Score=[CUT] * 3)
    asking.ask(llm, [ask("x" * 30, system="", output=Score, max_tokens=100, temperature=0)])
    assert [(each.max_tokens, each.temperature) for each in llm.requests] == [
        (100, 0),
        (200, 0.7),
        (250, 0.7),
    ]
    assert len({each.seed for each in llm.requests}) == 3


@pytest.mark.parametrize("budget", [5, 60, 300, 10_000])
def test_the_longest_list_is_cut_first_and_from_its_end(budget):
    lists = {"long": [f"long {n}" for n in range(99, 0, -1)], "short": ["b", "a"]}
    text = with_lists_cut(lists, lambda cut: "|".join(["heading", *cut["short"], *cut["long"]]), len, budget)
    whole = "|".join(["heading", *lists["short"], *lists["long"]])
    assert whole.startswith(text)
    assert text == "heading" if budget == 5 else 0.8 * min(budget, len(whole)) <= len(text) <= budget


def test_a_text_is_shortened_between_words():
    assert shortened("one\ntwo  three", len, 9) == "one two"
    assert shortened("one\ntwo  three", len, 13) == "one two three"
