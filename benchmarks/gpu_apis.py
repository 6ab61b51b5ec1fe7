"""One GPU through three APIs: `copy` of 1 GiB, the WGSL `scan` of 2^26, and `rmsnorm` beside PyTorch's.

Needs an NVIDIA GPU with its Vulkan and OpenCL drivers, the extras cuda, wgpu and opencl, and torch.
Every kernel is tuned and checked, and timed from a cold cache. `scan` is also timed at its default config.
"""

import torch
from peers import peer_time_s

import kerndyno as kd

APIS = ["cuda", "wgpu", "opencl"]
ROWS, COLS = 16384, 4096


def winners(name, devices, run=kd.tune, **axes):
    (problem,) = kd.load_problems(name)
    results = run(problem.with_axes(**axes), devices, store=False)
    assert results.complete, [trial.message for trial in results.trials]
    return results.best


def describe(best):
    return f"{best.device:<9}{best.case['dtype']:<9}{best.median_s * 1e6:7.1f} µs {best.gb_per_s:6,.0f} GB/s"


def main():
    gpu = kd.device("cuda")
    assert not any(kd.device(name).is_software for name in APIS)
    print(gpu.model)
    copies = winners("copy", APIS, n=[2**28])
    ceiling = copies[0].gb_per_s
    for best in copies:
        floor = f"an empty kernel reads {best.floor_s * 1e6:.2f} µs"
        print(f"copy    {describe(best)}  {best.gb_per_s / ceiling:.3f} of CUDA's  {best.config}, {floor}")
    for label, run in (("tuned", kd.tune), ("default", kd.bench)):
        for best in winners("scan", "wgpu", run, n=[2**26], dtype=["int32", "float32"]):
            print(f"scan    {describe(best)}  {best.gb_per_s / ceiling:.3f} of CUDA's copy  {label} {best.config}")
    for best in winners("rmsnorm", gpu, rows=[ROWS], cols=[COLS]):
        x = torch.randn(ROWS, COLS, device="cuda", dtype=getattr(torch, best.case["dtype"]))
        weight = torch.rand_like(x[0]) + 0.5
        peer_s = peer_time_s(gpu, lambda x=x, weight=weight: torch.nn.functional.rms_norm(x, (COLS,), weight, 1e-5))
        against = f"PyTorch {peer_s * 1e6:.1f} µs, ratio {peer_s / best.median_s:.3f}"
        print(f"rmsnorm {describe(best)}  {against}  {best.config}")


if __name__ == "__main__":
    main()
