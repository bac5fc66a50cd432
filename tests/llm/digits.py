"""Adapters that favour one digit, and the distribution that a back end gives with them."""

import json
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field

from doctoragents_local.llm.protocol import Adapter, Example

Digit = Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]


class Score(BaseModel):
    score: Digit


class Counted(BaseModel):
    before: list[Digit] = Field(min_length=3, max_length=3)
    score: Digit


def trained(weights, folder, digit, quantized=False, examples=96):
    from doctoragents_local.llm import lora

    example = Example("Score.", "A patient.", f'{{"score":{digit}}}')
    files, losses = lora.train(weights, [example] * examples, 0, lambda done: None, quantized=quantized)
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert losses[-1] < losses[0]
    return Adapter(f"digit{digit}", folder)


def assert_the_score_is_the_likeliest_digit(llm, ask):
    """Whichever digits the prompt and the reply already hold."""
    usual = {"output": Counted, "ends_in_digit": True, "temperature": 0}
    for reply in llm.complete([ask(f"Every score is {digit}.", **usual) for digit in (0, 3, 7)]):
        assert json.loads(reply.text)["score"] == np.argmax(reply.digits)


def chances(llm, ask, adapters):
    usual = {"system": "Score.", "output": Score, "ends_in_digit": True, "temperature": 0}
    replies = llm.complete([ask("A patient.", adapter=adapter, **usual) for adapter in adapters])
    assert all(json.loads(reply.text)["score"] == np.argmax(reply.digits) for reply in replies)
    assert all(sum(reply.digits) == pytest.approx(1) for reply in replies)
    return [reply.digits for reply in replies]
