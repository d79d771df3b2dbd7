"""Prints how many tokens a second the GPT-2 example decodes, beside `transformers` in eager mode.

usage: speed.py PROGRAM MODEL_FOLDER [TORCH_DEVICE]

Each side continues one prompt greedily on one GPU, is timed from its first token to its last, and
keeps the best of three runs. The exit status is 77 if `transformers` cannot run here.
"""

import re
import subprocess
import sys
import time

PROMPT = "Hello, my name is"
TOKENS = 200
RUNS = 3
TYPES = {"f32": "float32", "bf16": "bfloat16"}


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


try:
    import torch
    import transformers
except ImportError as error:
    skip(f"python3 needs torch and transformers: {error}")


def run_ours(program, folder, precision):
    """The number of tokens, and their rate."""
    options = ["--model", folder, "--tokens", str(TOKENS), "--precision", precision]
    run = subprocess.run([program, *options, PROMPT], capture_output=True, encoding="utf-8")
    figures = re.search(r"Tokens generated: (\d+).*\n([\d.]+) tokens a second", run.stderr)
    if run.returncode != 0 or not figures:
        sys.exit(f"{program} gave no speed:\n{run.stderr}")
    return int(figures[1]), float(figures[2])


@torch.inference_mode()
def rate_of_theirs(model, tokens, count):
    """A bare loop that never waits for a token, which is faster than `model.generate`."""
    cache = None
    for index in range(count):
        output = model(tokens, past_key_values=cache, use_cache=True)
        tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
        if index == 0:
            tokens.item()
            start = time.perf_counter()
    tokens.item()
    return (count - 1) / (time.perf_counter() - start)


def main(program, folder, device="cuda"):
    if device == "cuda" and not torch.cuda.is_available():
        skip(f"torch {torch.__version__} sees no GPU")
    # As cuda-safe does. By default the parts of a split product may be added in 16 bits.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    has_bf16 = device != "cuda" or torch.cuda.get_device_capability() >= (8, 0)
    tokenizer = transformers.GPT2Tokenizer.from_pretrained(folder)
    prompt = torch.tensor([tokenizer.encode(PROMPT)], device=device)

    results = []
    for precision in TYPES if has_bf16 else ["f32"]:
        model = transformers.GPT2LMHeadModel.from_pretrained(folder)
        model = model.to(device, getattr(torch, TYPES[precision])).eval()
        count, ours = max(run_ours(program, folder, precision) for _ in range(RUNS))
        theirs = max(rate_of_theirs(model, prompt, count) for _ in range(RUNS))
        results.append(f"{precision} {ours:.0f} against {theirs:.0f} ({ours / theirs:.1f}x)")
    print(f"tokens a second beside transformers {transformers.__version__}: {', '.join(results)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
