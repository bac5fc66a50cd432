"""Train one LoRA adapter on prompts and their replies: in 4 bits on a GPU, in float32 on a CPU."""

import json
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import save

from doctoragents_local.errors import DalError
from doctoragents_local.llm.chat import Chat
from doctoragents_local.llm.loading import load_model, loading, quick_products
from doctoragents_local.llm.protocol import Example

RANK = ALPHA = 32
ACCUMULATION, RATE, WARM_UP, DECAY = 8, 2e-4, 5, 0.01
CHECKPOINTED = 2048  # tokens from which a CPU, too, trades time for memory


@quick_products()
def train(
    weights: Path, examples: Sequence[Example], seed: int, report: Callable[[int], None], *, quantized: bool
) -> tuple[dict[str, bytes], list[float]]:
    """Train for one epoch, and return the adapter's files and each step's loss on the replies."""
    torch.manual_seed(seed)
    with loading(weights):
        tokenizer, model = _model(weights, quantized)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = _optimizer(trained, quantized)
    order = random.Random(seed).sample(range(len(examples)), len(examples))
    batches = [order[start : start + ACCUMULATION] for start in range(0, len(order), ACCUMULATION)]
    losses = []
    for step, batch in enumerate(batches):
        report(step * ACCUMULATION)
        try:
            loss = sum(_learn(model, *tokens(tokenizer, examples[at]), 1 / len(batch)) for at in batch)
        except torch.OutOfMemoryError:
            raise DalError(
                "Tuning ran out of GPU memory.\n"
                "Leave the GPU more room, or lower  chunk_tokens  in [trajectory]."
            ) from None
        if not math.isfinite(loss):
            raise DalError("Tuning diverged, and nothing was saved.\nTry another  seed  in [trajectory].")
        # Both ends stay above 0, so that no step of a short run is wasted.
        share = min((step + 1) / WARM_UP, (len(batches) - step) / max(len(batches) - WARM_UP + 1, 1))
        optimizer.param_groups[0]["lr"] = RATE * share
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss)
    config = model.peft_config["default"].to_dict() | {
        "inference_mode": True,
        "base_model_name_or_path": None,
    }
    return {
        "adapter_config.json": json.dumps(config, indent=1, default=sorted).encode(),
        "adapter_model.safetensors": save(peft.get_peft_model_state_dict(model), {"format": "pt"}),
    }, losses


def has_gpu() -> bool:
    """Whether torch sees a GPU."""
    return torch.cuda.is_available()


def tokens(tokenizer: Any, example: Example) -> tuple[list[int], list[int]]:
    """Return the tokens of the prompt as the back ends send it, and those that the reply adds to it."""

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False))

    chat = Chat(lambda text: len(encode(text)))
    messages = chat.messages(example.system, example.user)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    reply = {"role": "assistant", "content": chat.plain(example.reply)}
    whole = tokenizer.apply_chat_template([*messages, reply], tokenize=False)
    return encode(prompt), encode(
        whole[len(prompt) :] if whole.startswith(prompt) else reply["content"] + tokenizer.eos_token
    )


def _learn(model: Any, prompt: list[int], reply: list[int], weight: float) -> float:
    if model.device.type != "cpu" or len(prompt) > CHECKPOINTED:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    text = torch.tensor([prompt + reply], device=model.device)
    logits = model(text[:, :-1], logits_to_keep=len(reply), use_cache=False).logits[0]
    loss = weight * torch.nn.functional.cross_entropy(logits.float(), text[0, len(prompt) :])
    loss.backward()  # type: ignore[no-untyped-call]
    return loss.item()


def _model(weights: Path, quantized: bool) -> tuple[Any, Any]:
    library: Any = transformers
    options: dict[str, Any] = {}
    if quantized:
        own = json.loads((weights / "config.json").read_bytes()).get("quantization_config")
        options["device_map"] = "auto"
        if not own:
            options["quantization_config"] = library.BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=torch.bfloat16,
            )
        elif own.get("quant_method") == "mxfp4":  # as gpt-oss is published; its kernels have no backward pass
            options["quantization_config"] = library.Mxfp4Config(dequantize=True)
    tokenizer, model = load_model(weights, **options)
    lora = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", task_type="CAUSAL_LM")
    return tokenizer, peft.get_peft_model(model, lora).train()


def _optimizer(parameters: list[torch.Tensor], quantized: bool) -> torch.optim.Optimizer:
    if not quantized:
        return torch.optim.AdamW(parameters, RATE, weight_decay=DECAY)
    import bitsandbytes

    return bitsandbytes.optim.AdamW8bit(parameters, RATE, weight_decay=DECAY)  # type: ignore[attr-defined,no-untyped-call]
