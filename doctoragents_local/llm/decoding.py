"""Decode a batch of constrained replies from a transformers model.

`generate` cannot give each row its own grammar and seed, and it runs the model for tokens that the
grammar has already decided, which in JSON are many.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from llguidance import LLMatcher
from transformers import DynamicCache, DynamicLayer

from doctoragents_local.llm.cache import Roomy
from doctoragents_local.llm.loading import quick_products
from doctoragents_local.llm.protocol import LLMError, Request

_ROWS = 16  # decoded together, as far as their keys and values fit in these bytes:
_CACHE_BYTES = 3 * 2**30


class Draft:
    """One reply as it grows."""

    def __init__(
        self, request: Request, prompt: list[int], matcher: LLMatcher, limit: int, digit_tokens: list[int]
    ) -> None:
        self.digits: tuple[float, ...] | None = None  # at the latest digit that was sampled
        self._digit_tokens = digit_tokens if request.ends_in_digit else []
        self.prompt = prompt
        self.tokens: list[int] = []
        self._matcher = matcher
        self.limit = limit
        self._temperature = request.temperature
        self._random = torch.Generator().manual_seed(request.seed % 2**63)
        self._chosen: set[int] = set()
        self._take_forced()

    @property
    def whole(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def done(self) -> bool:
        return self.whole or len(self.tokens) >= self.limit

    def grow(self, logits: torch.Tensor, repetition_penalty: float) -> list[int]:
        """Sample one allowed token. Return it with those that must follow."""
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        digits = logits[self._digit_tokens]
        size = min(len(logits), len(allowed))  # either side may be padded
        logits = logits[:size].masked_fill(allowed[:size] == 0, -torch.inf)
        seen = list(self._chosen)
        logits[seen] = torch.minimum(logits[seen] / repetition_penalty, logits[seen] * repetition_penalty)
        if self._temperature > 0:
            odds = torch.softmax(logits / self._temperature, dim=0)
            token = int(torch.multinomial(odds, 1, generator=self._random))
        else:
            token = int(logits.argmax())
        if token in self._digit_tokens:
            self.digits = tuple(torch.softmax(digits, dim=0).tolist())
        else:  # a number in the rationale must not count against that score
            self._chosen.add(token)
        before = len(self.tokens)
        self._take([token])
        self._take_forced()
        return self.tokens[before:]

    def _take_forced(self) -> None:
        self._take(self._matcher.compute_ff_tokens()[: self.limit - len(self.tokens)])

    def _take(self, tokens: list[int]) -> None:
        if not self._matcher.consume_tokens(tokens) or self._matcher.is_error():
            # The matcher's own message quotes the schema and the reply.
            raise LLMError("llguidance cannot enforce the schema of this reply. Please report it as a bug.")
        self.tokens += tokens


class Decoder:
    def __init__(self, model: Any, repetition_penalty: float) -> None:
        self._model = model
        self._repetition_penalty = repetition_penalty
        self._prefix: list[int] = []
        self._prefix_cache = DynamicCache(config=model.config)
        # Rows are padded in the middle, which a sliding window or a recurrent layer would count as text.
        self._rows = _ROWS if all(type(layer) is DynamicLayer for layer in self._prefix_cache.layers) else 1

    def forget(self) -> None:
        """Other weights would have read the prefix differently."""
        self._prefix, self._prefix_cache = [], DynamicCache(config=self._model.config)

    @torch.inference_mode()
    def finish(self, drafts: Sequence[Draft], prefix: list[int]) -> None:
        """Write the drafts to their ends. Their prompts start with `prefix`, which is read once a search."""
        if prefix != self._prefix:
            cache = DynamicCache(config=self._model.config)
            self._read(prefix, cache)
            self._prefix, self._prefix_cache = prefix, cache
        # Sorted, so that prompts which start alike follow each other.
        waiting = sorted((draft for draft in drafts if not draft.done), key=lambda draft: draft.prompt)
        rows = self._rows if prefix else 1
        if waiting and rows > 1:
            layers: list[Any] = self._prefix_cache.layers
            token = sum(2 * layer.keys.nbytes for layer in layers) / len(prefix)
            longest = max(len(draft.prompt) + draft.limit for draft in waiting)
            rows = min(max(int(_CACHE_BYTES / token / longest), 1), rows)
        for start in range(0, len(waiting), rows):
            self._finish_batch(waiting[start : start + rows])

    def _finish_batch(self, drafts: list[Draft]) -> None:
        texts = [draft.prompt + draft.tokens for draft in drafts]
        cache, mask = self._read_rows([text[:-1] for text in texts])
        unread = [text[-1:] for text in texts]
        while drafts:
            # One row's run of dictated tokens would pad all the others, so it is fed over several steps.
            width = sorted(map(len, unread))[len(unread) // 2]
            logits, mask = self._step([row[:width] for row in unread], mask, cache)
            unread = [
                row[width:] or draft.grow(own, self._repetition_penalty)
                for draft, row, own in zip(drafts, unread, logits, strict=True)
            ]
            live = [row for row, draft in enumerate(drafts) if not draft.done]
            if live and len(live) < len(drafts):
                cache.batch_select_indices(self._tensor(live))
            drafts, unread, mask = [drafts[row] for row in live], [unread[row] for row in live], mask[live]

    def _read_rows(self, texts: list[list[int]]) -> tuple[DynamicCache, torch.Tensor]:
        """Each text is read alone, from where it parts with the one before, and padded on the left."""
        own, read = copy.deepcopy(self._prefix_cache), self._prefix
        width = max(map(len, texts))
        mask = self._tensor([[0] * (width - len(text)) + [1] * len(text) for text in texts])
        if self._rows == 1:
            self._read(texts[0][len(read) :], own)
            return own, mask
        layers = [Roomy(len(texts), width) for _ in own.layers]
        for row, text in enumerate(texts):
            kept = len(shared_start([read, text]))
            own.crop(kept - len(read))
            self._read(text[kept:], own)
            read = text
            for layer, single in zip(layers, own.layers, strict=True):
                layer.put(row, single)
        own.layers[:] = layers
        return own, mask

    def _step(
        self, unread: list[list[int]], mask: torch.Tensor, cache: DynamicCache
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Feed each row its new tokens, padded on the left. Return the next logits and the longer mask."""
        width = max(map(len, unread))
        tokens = self._tensor([[0] * (width - len(row)) + row for row in unread])
        real = self._tensor([[0] * (width - len(row)) + [1] * len(row) for row in unread])
        mask = torch.cat([mask, real], dim=1)
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -width:]
        output = self._model(
            tokens, attention_mask=mask, position_ids=positions, cache=cache, logits_to_keep=1
        )
        return output.logits[:, -1].float().cpu(), mask

    @quick_products()  # for prompts only: it slows the small products of a single step
    def _read(self, tokens: list[int], cache: DynamicCache) -> None:
        if tokens:
            self._model(self._tensor([tokens]), cache=cache, logits_to_keep=1)

    def _tensor(self, values: list[int] | list[list[int]]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)


def shared_start(rows: Sequence[list[int]]) -> list[int]:
    # In sorted order, the first and last rows differ soonest.
    first, last = min(rows), max(rows)
    return first[: next((i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))]
