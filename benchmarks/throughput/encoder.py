"""What one GPU spends on Qwen3-VL's vision tower, in each way of sharing it: `python -m benchmarks.throughput.encoder`.

It times the tower's 27 blocks, in bfloat16 with random weights. One GPU cannot time the all-reduces of `weights` mode.
A `default` clip has ten pairs of frames. vLLM gives all ten to one GPU while the others wait. clipmill gives each GPU
a pair, and a step of 2,048 tokens starts at most four, so a clip holds the GPUs up for 2.7 steps of one or two pairs.
"""

import torch
from torch.nn import functional
from triton.testing import do_bench

_BLOCKS, _WIDTH, _HEADS, _INNER = 27, 1152, 16, 4304
_PAIR_PATCHES = 960 * 544 // 16**2


def milliseconds(pairs, ways):
    """For so many pairs of frames, on one of `ways` GPUs that each hold a slice of the weights."""

    def random(*shape):
        return torch.randn(*shape, device="cuda", dtype=torch.bfloat16) / 32

    heads, width, inner = _HEADS // ways, _WIDTH // ways, _INNER // ways
    qkv, out, up, down = random(3 * width, _WIDTH), random(_WIDTH, width), random(inner, _WIDTH), random(_WIDTH, inner)
    patches = random(pairs, _PAIR_PATCHES, _WIDTH)

    def tower():
        x = patches
        for _ in range(_BLOCKS):
            mixed = functional.linear(functional.layer_norm(x, [_WIDTH]), qkv)
            seen = functional.scaled_dot_product_attention(*mixed.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4))
            x = x + functional.linear(seen.transpose(1, 2).flatten(2), out)
            wide = functional.gelu(functional.linear(functional.layer_norm(x, [_WIDTH]), up), approximate="tanh")
            x = x + functional.linear(wide, down)

    return do_bench(tower, warmup=100, rep=400, return_mode="median")


if __name__ == "__main__":
    print("| One GPU encodes | Milliseconds |\n| --- | ---: |")
    for name, shape in {
        "A video of ten pairs": (10, 1),
        "Two pairs": (2, 1),
        "One pair": (1, 1),
        "Ten pairs, with a quarter of the weights": (10, 4),
    }.items():
        print(f"| {name} | {milliseconds(*shape):.1f} |", flush=True)
