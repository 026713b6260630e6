#!/usr/bin/env python3
"""Count the logits of a GPT-2 that change with the way in which one prompt is run, here and in PyTorch.

Needs the lockstride package, torch and transformers. PyTorch runs in its deterministic mode, on CUDA if our device is.
The output is Markdown.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

import lockstride as ls
from lockstride import nn

PROMPT = "The same program should give the same answer on every machine, in every batch and in every run."
TOKENS = 16
BATCH = 8
PADDED = 40

# Takes tokens `[batch, length]` and the cache of earlier positions, if any. Gives their logits and the new cache.
Model = Callable[[Any, Any], tuple[Any, Any]]


def ours(peer: Any, device: str) -> Model:
    """The same model on the same weights, written with the package."""
    weights = {
        name: ls.asarray(weight.cpu().numpy(), device=device) for name, weight in peer.transformer.state_dict().items()
    }

    def norm(name: str, x: ls.Array) -> ls.Array:
        return nn.layer_norm(x, x.shape[-1], weights[f"{name}.weight"], weights[f"{name}.bias"])

    def linear(name: str, x: ls.Array) -> ls.Array:
        return nn.linear(x, weights[f"{name}.weight"].T, weights[f"{name}.bias"])

    def run(tokens: Any, cache: Any) -> tuple[Any, Any]:
        (batch, length), first, kept = tokens.shape, cache[0].shape[3] if cache else 0, []
        x = weights["wte.weight"][ls.asarray(tokens, device=device)] + weights["wpe.weight"][first : first + length]
        for layer in range(peer.config.n_layer):
            parts = linear(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
            parts = ls.permute_dims(ls.reshape(parts, (batch, length, 3, peer.config.n_head, -1)), (2, 0, 3, 1, 4))
            kept.append(ls.concat([cache[layer], parts[1:]], axis=3) if cache else parts[1:])
            mixed = nn.scaled_dot_product_attention(parts[0], *kept[-1], causal=first)
            x = x + linear(f"h.{layer}.attn.c_proj", ls.reshape(ls.moveaxis(mixed, 1, 2), x.shape))
            hidden = nn.gelu_tanh(linear(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x)))
            x = x + linear(f"h.{layer}.mlp.c_proj", hidden)
        return np.asarray(nn.linear(norm("ln_f", x), weights["wte.weight"]).to_device("cpu")), kept

    return run


def theirs(peer: Any) -> Model:
    def run(tokens: Any, cache: Any) -> tuple[Any, Any]:
        output = peer(torch.from_numpy(tokens).to(peer.device), past_key_values=cache, use_cache=True)
        return output.logits.cpu().numpy(), output.past_key_values

    return run


def ways(model: Model, prompt: list[int]) -> dict[str, Any]:
    """The prompt's logits, as each way of running it gives them. The other prompts of a batch are rotations of it."""

    def in_a_batch(length: int) -> Any:
        batch = np.stack([np.resize(np.roll(prompt, shift), length) for shift in range(BATCH)])
        # The padding comes last, where causal attention hides it.
        batch[0, TOKENS:] = 0
        return batch

    def token_by_token(batch: Any) -> Any:
        cache, steps = None, []
        for at in range(TOKENS):
            logits, cache = model(batch[:, at : at + 1], cache)
            steps.append(logits[0, 0])
        return np.stack(steps)

    alone = np.array([prompt])
    return {
        "Alone and at once": model(alone, None)[0][0],
        f"In a batch of {BATCH} prompts of its own length": model(in_a_batch(TOKENS), None)[0][0],
        f"In a batch of {BATCH}, padded to {PADDED} tokens": model(in_a_batch(PADDED), None)[0][0, :TOKENS],
        "Token by token, with a cache": token_by_token(alone),
        f"Token by token, in a batch of {BATCH}": token_by_token(in_a_batch(TOKENS)),
    }


def differing(a: Any, b: Any) -> str:
    count = np.count_nonzero(a.view(np.uint32) != b.view(np.uint32))
    return f"{count:,} ({count / a.size:.0%}), by up to {abs(a - b).max():.1e}" if count else "0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("--device", default="cpu", help="such as cpu, cuda or wgpu:1")
    args = parser.parse_args()
    # cuBLAS is deterministic only with this setting.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.set_grad_enabled(False)
    peer = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).eval()
    peer.to(args.device if args.device.startswith("cuda") else "cpu")

    prompt = transformers.AutoTokenizer.from_pretrained(args.model).encode(PROMPT)[:TOKENS]
    own, other = ways(ours(peer, args.device), prompt), ways(theirs(peer), prompt)
    own_first, other_first = own.pop("Alone and at once"), other.pop("Alone and at once")
    np.testing.assert_allclose(own_first, other_first, rtol=0, atol=1e-3, err_msg="the two are not the same model")

    print(f"Of {own_first.size:,} logits, these differ from those of the prompt alone and at once.\n")
    print(
        f"| The prompt runs | lockstride on {args.device} | PyTorch {torch.__version__} on {peer.device} |\n|---|---|---|"
    )
    for way, logits in own.items():
        print(f"| {way} | {differing(own_first, logits)} | {differing(other_first, other[way])} |")
    print(
        f"\nOur digest is {ls.asarray(own_first).digest()[:16]}, and the libraries are up to {abs(own_first - other_first).max():.1e} apart."
    )


if __name__ == "__main__":
    main()
