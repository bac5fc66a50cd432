"""Adapters that favour one digit, and the distribution that a back end gives with them."""

import json
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel

from doctoragents_local.llm.protocol import Adapter, Example


class Score(BaseModel):
    score: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]


def trained(weights, folder, digit, quantized=False, examples=96):
    from doctoragents_local.llm import lora

    example = Example("Score.", "A patient.", f'{{"score":{digit}}}')
    files, losses = lora.train(weights, [example] * examples, 0, lambda done: None, quantized=quantized)
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    assert losses[-1] < losses[0]
    return Adapter(f"digit{digit}", folder)


def chances(llm, ask, adapters):
    usual = {"system": "Score.", "output": Score, "ends_in_digit": True, "temperature": 0}
    replies = llm.complete([ask("A patient.", adapter=adapter, **usual) for adapter in adapters])
    assert all(json.loads(reply.text)["score"] == np.argmax(reply.digits) for reply in replies)
    assert all(sum(reply.digits) == pytest.approx(1) for reply in replies)
    return [reply.digits for reply in replies]
