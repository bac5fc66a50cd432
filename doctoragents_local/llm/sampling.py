"""The logits processor that gives each reply of a batch its own schema, seed and temperature.

Outlines' own binds a batch to one schema and gives no probabilities, and transformers draws a whole batch
from one random stream, so that a reply would depend on its companions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from llguidance import LLMatcher
from outlines.backends.llguidance import LLGuidanceLogitsProcessor
from outlines.processors import OutlinesLogitsProcessor

from doctoragents_local.llm.protocol import LLMError, Request


class GrowingReply:
    """One reply as it grows."""

    def __init__(
        self,
        request: Request,
        prompt: list[int],
        schema: LLGuidanceLogitsProcessor,
        limit: int,
        digit_tokens: list[int],
    ) -> None:
        self.request, self.prompt, self.limit = request, prompt, limit
        self.tokens: list[int] = []
        self.digits: tuple[float, ...] | None = None  # at the latest digit that was sampled
        # Outlines' own matcher would print the reply, which is patient data, when it fails.
        self._matcher = LLMatcher(schema.llg_tokenizer, schema.grammar, log_level=0)
        self._digit_tokens = digit_tokens if request.ends_in_digit else []
        self._random = torch.Generator().manual_seed(request.seed % 2**63)
        self._chosen: set[int] = set()

    @property
    def whole(self) -> bool:
        """Whether the reply meets its schema as it stands."""
        return self._matcher.is_accepting()

    @property
    def done(self) -> bool:
        """Whether the reply is whole, or has used all its tokens."""
        return self.whole or len(self.tokens) >= self.limit

    def grow(self, logits: torch.Tensor, repetition_penalty: float) -> int:
        """Add the next token that the schema allows, and return it."""
        dictated = self._matcher.compute_ff_tokens()
        token = dictated[0] if dictated else self._sample(logits, repetition_penalty)
        if not self._matcher.consume_token(token) or self._matcher.is_error():
            raise LLMError("llguidance cannot enforce the schema of this reply. Please report it as a bug.")
        self.tokens.append(token)
        return token

    def _sample(self, logits: torch.Tensor, repetition_penalty: float) -> int:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        digits = logits[self._digit_tokens]
        size = min(len(logits), len(allowed))  # either side may be padded
        logits = logits[:size].masked_fill(allowed[:size] == 0, -torch.inf)
        seen = list(self._chosen)
        logits[seen] = torch.minimum(logits[seen] / repetition_penalty, logits[seen] * repetition_penalty)
        if self.request.temperature > 0:
            odds = torch.softmax(logits / self.request.temperature, dim=0)
            token = int(torch.multinomial(odds, 1, generator=self._random))
        else:
            token = int(logits.argmax())
        if token in self._digit_tokens:
            self.digits = tuple(torch.softmax(digits, dim=0).tolist())
        else:  # a number in the rationale must not count against that score
            self._chosen.add(token)
        return token


class Sampler(OutlinesLogitsProcessor):
    """Lets each row's draft choose its next token, and leaves a greedy `generate` no other."""

    def __init__(self, drafts: Sequence[GrowingReply], repetition_penalty: float, end_token: int) -> None:
        super().__init__("torch")
        self._drafts, self._repetition_penalty, self._end_token = drafts, repetition_penalty, end_token

    def process_logits(self, input_ids: Any, logits: Any) -> Any:
        """Return logits that allow one token in each row: its draft's next, or the end."""
        only = torch.full_like(logits, -torch.inf)
        for row, (draft, own) in enumerate(zip(self._drafts, logits.float().cpu(), strict=True)):
            only[row, self._end_token if draft.done else draft.grow(own, self._repetition_penalty)] = 0
        return only
