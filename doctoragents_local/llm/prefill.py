"""Read a batch's prompts before Outlines generates, so that what they share is read once.

`generate` would read every prompt whole. Four readings of one 880-token chunk, as `dal trajectory` samples
them, then took 29 CPU seconds, against 17 with this (SmolLM2-135M, one AMD EPYC thread).
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, DynamicLayer

from doctoragents_local.llm.loading import quick_products


@torch.inference_mode()
def token_bytes(model: Any) -> int:
    """Return the bytes that one token's keys and values take."""
    cache: Any = DynamicCache(config=model.config)
    _read(model, [0], cache)
    layers: list[Any] = [layer for layer in cache.layers if isinstance(layer, DynamicLayer)]
    return sum(2 * layer.keys.nbytes for layer in layers)


@torch.inference_mode()
def prefilled(model: Any, prompts: Sequence[list[int]]) -> DynamicCache | None:
    """Return the cache of all but each prompt's last token, padded on the left as Outlines pads them.

    Each prompt is read from where it parts with the one before. Returns None for a model with a sliding
    window or a recurrent layer, whose cache cannot be wound back.
    """
    single: Any = DynamicCache(config=model.config)
    if any(type(layer) is not DynamicLayer for layer in single.layers):
        return None
    width = max(map(len, prompts)) - 1
    states: list[torch.Tensor] = []  # each layer's keys and values, by row, head and token
    previous: list[int] = []
    for row, tokens in enumerate(prompt[:-1] for prompt in prompts):
        shared = _shared_length(previous, tokens)
        single.crop(shared - len(previous))
        _read(model, tokens[shared:], single)
        own = [each[0] for layer in single.layers for each in (layer.keys, layer.values)]
        states = states or [each.new_zeros(len(prompts), len(each), width, each.shape[2]) for each in own]
        for state, each in zip(states, own, strict=True):
            state[row, :, width - len(tokens) :] = each
        previous = tokens
    batch = DynamicCache(config=model.config)
    for layer in range(len(single.layers)):
        batch.update(states.pop(0), states.pop(0), layer)
    return batch


@quick_products()  # for prompts only: it slows the small products of a single step
def _read(model: Any, tokens: list[int], cache: DynamicCache) -> None:
    if tokens:
        model(torch.tensor([tokens], device=model.device), cache=cache, logits_to_keep=1)


def _shared_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))
