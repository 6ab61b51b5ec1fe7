import runpy

import pytest
from kit import ROOT

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_the_mixture_of_experts_example_matches_its_reference(place):
    example = runpy.run_path(str(ROOT / "examples/moe/moe.py"))
    given = example["arguments"](5, torch.randn(8, 64, 128, device=place).half() / 10)
    expected = example["expert_by_expert"](*given[:5], given[-1])["out"]
    for rows, group in ((16, 1), (32, 16)):
        config = {"BLOCK_SIZE_M": rows, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": group}
        given[5].fill_(torch.nan)
        example["fused_moe"].fn[example["grid"]({"M": 5, "TOP_K": 8, "E": 8, "N": 64} | config)](*given, **config)
        torch.testing.assert_close(given[5].float(), expected, rtol=2e-3, atol=1e-3)
