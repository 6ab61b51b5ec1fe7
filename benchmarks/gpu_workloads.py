"""`scan` beside CUB (torch.cumsum) and `copy`, and `copy` beside the driver's copy, at 2^28 elements.

Needs an NVIDIA GPU, and torch. Both sides start from a cold cache and are timed on the device, by CUPTI.
"""

import torch
from peers import peer_time_s

import kerndyno as kd

N = 2**28


def main():
    gpu = kd.device("cuda")
    problems = [problem.with_axes(n=[N]) for problem in kd.load_problems(["scan", "copy"])]
    winners = kd.tune(problems, gpu, store=False).best
    ceiling = next(best.gb_per_s for best in winners if best.problem == "copy")
    print(f"{gpu.model}, 2^28 elements, GB/s read plus written")
    for best in winners:
        dtype = getattr(torch, best.case["dtype"])
        x = torch.randint(-1, 2, (N,), device="cuda", dtype=dtype)
        y = torch.empty_like(x)
        if best.problem == "scan":
            peer, peer_s = "CUB", peer_time_s(gpu, lambda x=x, y=y: torch.cumsum(x, 0, dtype=x.dtype, out=y))
        else:
            x.uniform_(0, 100)
            peer, peer_s = "driver", peer_time_s(gpu, lambda x=x, y=y: y.copy_(x))
        rates = f"kerndyno {best.gb_per_s:,.0f}  {peer} {2 * x.nbytes / peer_s / 1e9:,.0f}"
        ratios = f"ratio {peer_s / best.median_s:.3f}  {best.gb_per_s / ceiling:.3f} of copy"
        print(f"{best.problem:<5}{best.case['dtype']:<9}{rates}  {ratios}  {best.config}", flush=True)
    for trial in kd.bench(problems[0], gpu, store=False).best:
        rates = f"default  {trial.gb_per_s:,.0f}  {trial.gb_per_s / ceiling:.3f} of copy"
        print(f"scan {trial.case['dtype']:<9}{rates}  {trial.config}")


if __name__ == "__main__":
    main()
