"""The `transformers` back end: a model in this process, on the CPU or a GPU."""

import time
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import outlines
import torch
from llguidance import LLMatcher
from outlines.backends.llguidance import LLGuidanceBackend

from doctoragents_local.llm.chat import Chat
from doctoragents_local.llm.decoding import Decoder, Draft, shared_start
from doctoragents_local.llm.extras import extra
from doctoragents_local.llm.loading import load_model, loading
from doctoragents_local.llm.presets import Preset
from doctoragents_local.llm.protocol import Adapter, Finish, LLMError, Reply, Request
from doctoragents_local.llm.schema import reply_schema


class Embedded:
    backend = "transformers"

    def __init__(self, folder: Path, name: str, preset: Preset) -> None:
        self.name = name
        self.preset = preset
        self._chat = Chat(lambda text: len(self._encode(text)))
        with loading(folder):
            self._tokenizer, model = load_model(folder)
            self._overhead = self._chat.overhead("a", "b", len(self._prompt("a", "b")))
        self._context: int = getattr(model.config, "max_position_embeddings", preset.context)
        self._grammars = LLGuidanceBackend(outlines.from_transformers(model, self._tokenizer))
        self._decoder = Decoder(model, preset.repetition_penalty)
        self._model = model
        self._digit_tokens = [self._tokenizer.convert_tokens_to_ids(digit) for digit in "0123456789"]
        self._adapter: Adapter | None = None
        self._loaded: set[Adapter] = set()

    def room(self, max_tokens: int) -> int:
        return self._context - self._overhead - max_tokens

    def count(self, text: str) -> int:
        return self._chat.count(text)

    def complete(self, requests: Sequence[Request]) -> list[Reply]:
        start = time.monotonic()
        drafts = [self._draft(request) for request in requests]
        kinds = [(request.system, request.adapter) for request in requests]
        for system, adapter in dict.fromkeys(kinds):
            self._switch(adapter)
            group = [draft for draft, kind in zip(drafts, kinds, strict=True) if kind == (system, adapter)]
            prefix = shared_start([self._prompt(system, ""), *(draft.prompt[:-1] for draft in group)])
            try:
                self._decoder.finish(group, prefix)
            except torch.OutOfMemoryError:
                raise LLMError(f"{self.name} ran out of GPU memory. Use a smaller model, or vLLM.") from None
        # The replies were written together, so each gets an equal share of the time.
        return [self._reply(draft, (time.monotonic() - start) / len(drafts)) for draft in drafts]

    def close(self) -> None:
        """Free the weights."""
        for part in ("_decoder", "_grammars", "_model"):
            vars(self).pop(part, None)
        torch.cuda.empty_cache()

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
        self._decoder.forget()

    def _draft(self, request: Request) -> Draft:
        prompt = self._prompt(request.system, request.user)
        if len(prompt) >= self._context:
            raise LLMError(
                f"A prompt of {len(prompt)} tokens passes {self.name}'s context of {self._context}."
            )
        constraint = self._grammars.get_json_schema_logits_processor(reply_schema(request.output).schema)
        matcher = LLMatcher(constraint.llg_tokenizer, constraint.grammar, log_level=0)
        limit = min(request.max_tokens, self._context - len(prompt))
        return Draft(request, prompt, matcher, limit, self._digit_tokens)

    def _reply(self, draft: Draft, seconds: float) -> Reply:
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
