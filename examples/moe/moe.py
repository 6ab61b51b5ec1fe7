"""A fused mixture-of-experts layer, tuned over 576 configs and 18 batch sizes into the files that vLLM reads.

    kerndyno run --table moe.json examples/moe/moe.py
    kerndyno export moe.json

One kernel gathers each expert's tokens, multiplies them by that expert's weights and scales them by the router's.
"""

import torch
import triton
import triton.language as tl

from kerndyno import autotune

EXPERTS, OUTPUTS, INPUTS, TOP_K = 64, 1024, 2048, 8
BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
PARAMS = {
    "BLOCK_SIZE_M": [16, 32, 64, 128],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [64, 128, 256],
    "GROUP_SIZE_M": [1, 16],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4],
}


def expert_by_expert(x, weights, scales, order, counts, TOP_K):
    out = x.new_empty(len(order), weights.shape[1], dtype=torch.float32)
    for expert, pairs in enumerate(order.split(counts.tolist())):
        out[pairs] = scales[pairs, None] * (x[pairs // TOP_K].float() @ weights[expert].float().T)
    return {"out": out}


@autotune(params=PARAMS, key=["M", "E", "N", "K"], reference=expert_by_expert)
@triton.jit(do_not_specialize=["M"])
def fused_moe(
    x, weights, scales, order, counts, out, M,
    E: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TOP_K: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_K: tl.constexpr, GROUP_SIZE_M: tl.constexpr,
):  # fmt: skip
    """A pair is a token with one of its experts. `order` lists the pairs by expert, and `counts` counts them."""
    tl.static_assert((N % BLOCK_SIZE_N == 0) and (K % BLOCK_SIZE_K == 0))
    # Neighbouring programs walk down a group of tile rows, so that they share their inputs in L2.
    across: tl.constexpr = N // BLOCK_SIZE_N
    top, within = tl.program_id(0) // (GROUP_SIZE_M * across) * GROUP_SIZE_M, tl.program_id(0) % (GROUP_SIZE_M * across)
    height = tl.minimum(GROUP_SIZE_M, tl.num_programs(0) // across - top)
    tile, columns = top + within % height, within // height * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)

    shares = tl.load(counts + tl.arange(0, E))
    tiles = tl.cdiv(shares, BLOCK_SIZE_M)
    earlier = tl.cumsum(tiles) <= tile
    expert = tl.sum(earlier.to(tl.int32))
    if expert == E:
        return
    rows = (tile - tl.sum(tl.where(earlier, tiles, 0))) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)
    used = rows < tl.load(counts + expert)
    pairs = tl.load(order + tl.sum(tl.where(earlier, shares, 0)) + rows, used, 0)

    inner = tl.arange(0, BLOCK_SIZE_K)
    left = x + pairs[:, None] // TOP_K * K + inner[None, :]
    right = weights + expert.to(tl.int64) * (N * K) + columns[None, :] * K + inner[:, None]
    total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for done in range(0, K, BLOCK_SIZE_K):
        total = tl.dot(tl.load(left + done, used[:, None], 0.0), tl.load(right + done), total)
    total *= tl.load(scales + pairs, used)[:, None]
    tl.store(out + pairs[:, None] * N + columns[None, :], total.to(out.dtype.element_ty), used[:, None])


def grid(meta):
    """Enough for any routing: each expert may have one tile that is not full."""
    pairs = meta["M"] * meta["TOP_K"]
    return (min(pairs, pairs // meta["BLOCK_SIZE_M"] + meta["E"]) * (meta["N"] // meta["BLOCK_SIZE_N"]),)


def arguments(tokens, weights):
    """Random tokens with a random routing, and room for the results."""
    experts, outputs, inputs = weights.shape
    scales, chosen = torch.randn(tokens, experts, device=weights.device).softmax(1).topk(TOP_K)
    order, counts = chosen.flatten().argsort().int(), chosen.flatten().bincount(minlength=experts).int()
    x, out = weights.new_empty(tokens, inputs).normal_(), weights.new_empty(tokens * TOP_K, outputs)
    return x, weights, scales.flatten(), order, counts, out, tokens, experts, outputs, inputs, TOP_K


def layers():
    torch.manual_seed(0)
    weights = torch.randn(EXPERTS, OUTPUTS, INPUTS, device="cuda", dtype=torch.bfloat16) / INPUTS**0.5
    return (arguments(tokens, weights) for tokens in BATCH_SIZES)


if __name__ == "__main__":
    for tokens, given in zip(BATCH_SIZES, layers(), strict=True):
        fused_moe[grid](*given)
        print(f"M={tokens}: {fused_moe.best_config}", flush=True)
