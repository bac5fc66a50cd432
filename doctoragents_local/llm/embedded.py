"""The `transformers` back end: a model in this process, on the CPU or a GPU."""

import time
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import outlines
import torch
from outlines.backends.llguidance import LLGuidanceBackend
from transformers import GenerationConfig

from doctoragents_local.llm.chat import Chat
from doctoragents_local.llm.extras import extra
from doctoragents_local.llm.loading import load_model, loading
from doctoragents_local.llm.prefill import prefilled, token_bytes
from doctoragents_local.llm.presets import Preset
from doctoragents_local.llm.protocol import Adapter, Finish, LLMError, Reply, Request
from doctoragents_local.llm.sampling import GrowingReply, Sampler
from doctoragents_local.llm.schema import reply_schema

_ROWS = 16  # generated together, as far as their keys and values fit in these bytes:
_CACHE_BYTES = 3 * 2**30


class Embedded:
    """An `LLM` whose replies Outlines generates from a folder of weights."""

    backend = "transformers"

    def __init__(self, folder: Path, name: str, preset: Preset) -> None:
        self.name = name
        self.preset = preset
        self._chat = Chat(lambda text: len(self._encode(text)))
        with loading(folder):
            self._tokenizer, model = load_model(folder)
            self._overhead = self._chat.overhead("a", "b", len(self._prompt("a", "b")))
        self._context: int = getattr(model.config, "max_position_embeddings", preset.context)
        # The chat template has the start token, and Outlines would have the tokenizer add a second.
        self._tokenizer.backend_tokenizer.post_processor = None
        self._end: int = self._tokenizer.eos_token_id
        # Greedy, and with none of the folder's own settings: `Sampler` chooses each token.
        model.generation_config = GenerationConfig(eos_token_id=self._end, pad_token_id=self._end)  # type: ignore[no-untyped-call]
        self._outlines = outlines.from_transformers(model, self._tokenizer)
        self._grammars = LLGuidanceBackend(self._outlines)
        self._token_bytes = token_bytes(model)
        self._model = model
        self._digit_tokens = [self._tokenizer.convert_tokens_to_ids(digit) for digit in "0123456789"]
        self._adapter: Adapter | None = None
        self._loaded: set[Adapter] = set()

    def room(self, max_tokens: int) -> int:
        """Return the tokens left for a prompt beside a reply of `max_tokens`."""
        return self._context - self._overhead - max_tokens

    def count(self, text: str) -> int:
        """Return the tokens in the text."""
        return self._chat.count(text)

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        """Generate the replies, in batches that share an adapter, and return them in order."""
        start = time.monotonic()
        drafts = [self._draft(request) for request in requests]
        for adapter in dict.fromkeys(request.adapter for request in requests):
            self._switch(adapter)
            group = [draft for draft in drafts if draft.request.adapter == adapter]
            group.sort(key=lambda draft: draft.prompt)  # so that those which start alike follow each other
            longest = max(len(draft.prompt) for draft in group) + max(draft.limit for draft in group)
            rows = min(max(_CACHE_BYTES // (self._token_bytes * longest + 1), 1), _ROWS)
            try:
                for first in range(0, len(group), rows):
                    self._generate(group[first : first + rows])
            except torch.OutOfMemoryError:
                raise LLMError(f"{self.name} ran out of GPU memory. Use a smaller model, or vLLM.") from None
        # The replies were written together, so each gets an equal share of the time.
        return [self._reply(draft, (time.monotonic() - start) / len(drafts)) for draft in drafts]

    def close(self) -> None:
        """Free the weights."""
        for part in ("_outlines", "_grammars", "_model"):
            vars(self).pop(part, None)
        torch.cuda.empty_cache()

    def _generate(self, drafts: list[GrowingReply]) -> None:
        """Write the drafts to their ends."""
        sampler = Sampler(drafts, self.preset.repetition_penalty, self._end)
        chats = [outlines.inputs.Chat(self._chat.messages(d.request.system, d.request.user)) for d in drafts]
        # The drafts keep the tokens. Outlines' text does not say whether a reply was cut off.
        outlines.Generator(self._outlines, processor=sampler).batch(
            chats,
            max_new_tokens=max(draft.limit for draft in drafts),
            cache=prefilled(self._model, [draft.prompt for draft in drafts]),
        )

    def _switch(self, adapter: Adapter | None) -> None:
        if adapter == self._adapter:
            return
        if adapter is None:
            self._model.disable_adapters()
        else:
            if adapter not in self._loaded:
                with extra("tune", "An adapter"):
                    import_module("peft")
                with loading(adapter.path), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Already found a `peft_config`")  # two is the intent
                    self._model.load_adapter(str(adapter.path), adapter_name=adapter.digest)
                self._loaded.add(adapter)
            self._model.enable_adapters()
            self._model.set_adapter(adapter.digest)
        self._adapter = adapter

    def _draft(self, request: Request) -> GrowingReply:
        prompt = self._prompt(request.system, request.user)
        if len(prompt) >= self._context:
            raise LLMError(
                f"A prompt of {len(prompt)} tokens passes {self.name}'s context of {self._context}."
            )
        schema = self._grammars.get_json_schema_logits_processor(reply_schema(request.output).schema)
        limit = min(request.max_tokens, self._context - len(prompt))
        return GrowingReply(request, prompt, schema, limit, self._digit_tokens)

    def _reply(self, draft: GrowingReply, seconds: float) -> Reply:
        text = self._grammars.llg_tokenizer.decode_str(draft.tokens)
        finish: Finish = "stop" if draft.whole else "length"
        return Reply(text, finish, len(draft.prompt), len(draft.tokens), seconds, draft.digits)

    def _prompt(self, system: str, user: str) -> list[int]:
        messages = self._chat.messages(system, user)
        return self._encode(
            self._tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        )

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))
