"""Quantises a pretrained language model, checks its logits against those of its dequantised twin, and generates text.

    python3 -m examples.quantized_chat "Why is the sky blue?" --type nf4 --group 64

It needs transformers, and downloads the model unless --model names a folder.
"""

import argparse
import copy
import sys
from typing import Any

import kreg.torch
import torch
import transformers
from torch import Tensor, nn

# Two runs in a narrow type round differently. So each is measured against a run in f32, and kreg's may be at most this
# much further off than PyTorch's, or else off by no more than f32 itself would be.
MOST_ERROR_RATIO = 2
F32_ERROR = 1e-5


def megabytes(model: nn.Module) -> float:
    return float(sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))) / 1e6


def copy_dequantized(model: nn.Module, twin: nn.Module) -> None:
    """Gives the twin's plain layers the weights that the model's quantised ones stand for."""
    for name, layer in model.named_modules():
        if isinstance(layer, kreg.torch.QuantizedLinear):
            plain, weight = twin.get_submodule(name), layer.dequantize(torch.float32)
            plain.weight.copy_(weight if isinstance(plain, nn.Linear) else weight.t())  # GPT-2's lie transposed


def logits_match(model: nn.Module, twin: nn.Module, inputs: dict[str, Tensor], dtype: torch.dtype) -> bool:
    """`twin` is in f32, and is changed."""
    copy_dequantized(model, twin)
    exact = twin(**inputs).logits
    for parameter in twin.parameters():  # buffers, such as rotary frequencies, stay in f32 as the model's do
        parameter.data = parameter.data.to(dtype)
    ours, theirs = (float((each(**inputs).logits - exact).norm() / exact.norm()) for each in (model, twin))
    print(f"logits, off the dequantised model's in f32 by: kreg {ours:.1e}, PyTorch {theirs:.1e}")
    return ours <= max(MOST_ERROR_RATIO * theirs, F32_ERROR)


def encode(tokenizer: Any, prompt: str) -> Any:
    if tokenizer.chat_template is None:
        return tokenizer(prompt, return_tensors="pt")
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")


@torch.no_grad()
def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="What is the capital of France?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="(default: %(default)s)")
    parser.add_argument("--type", default="u4", help="of the codes (default: %(default)s)")
    parser.add_argument("--group", type=int, default=32, help="inputs that share a scale (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate (default: %(default)s)")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)

    dtype = torch.float32 if options.device == "cpu" else torch.float16
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=dtype).to(options.device)
    twin, size = copy.deepcopy(model).float(), megabytes(model)

    print(kreg.torch.quantize(model, options.type, group=options.group))
    print(f"size: {size:.0f} MB before, {megabytes(model):.0f} MB after")

    inputs = encode(tokenizer, options.prompt).to(options.device)
    tokens = model.generate(**inputs, max_new_tokens=options.tokens, do_sample=False)
    print(tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
    return 0 if logits_match(model, twin, {"input_ids": tokens}, dtype) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
