"""Sentence embeddings from an encoder in this process."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from doctoragents_local.llm.loading import load_model, loading
from doctoragents_local.llm.presets import EmbedderPreset


class Encoder:
    """An `Embedder` that averages a transformers encoder's token states."""

    def __init__(self, folder: Path, preset: EmbedderPreset) -> None:
        self.name = preset.name
        self._preset = preset
        with loading(folder):
            self._tokenizer, self._model = load_model(folder, "AutoModel")

    @torch.inference_mode()
    def embed(self, text: str, *, query: bool = False) -> NDArray[np.float32]:
        """Return the text's unit vector. Texts are not batched, since padding would change their vectors."""
        *start, end = self._tokenizer.encode(
            self._preset.query_prefix if query else self._preset.document_prefix
        )
        tokens = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        size = self._preset.context - len(start) - 1
        windows = [[*start, *tokens[at : at + size], end] for at in range(0, len(tokens) or 1, size)]
        states = (self._model(torch.tensor([each], device=self._model.device))[0][0] for each in windows)
        total = torch.stack([state.float().sum(dim=0) for state in states]).sum(dim=0)
        return torch.nn.functional.normalize(total, dim=0).cpu().numpy()
