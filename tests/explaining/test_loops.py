"""Reading a loop's machine code, and the compilers' remarks."""

import pytest

from kerndyno.explaining.hot_loops import remarks_in
from kerndyno.explaining.x86 import REGISTERS, read_loop


def read(text, **held):
    registers = [held.get(name, 2**30 * (number + 1)) for number, name in enumerate(REGISTERS)]
    return read_loop([*text.split("; "), "cmp rax,rdx", "jne 1000 <k+0x10>"], 0, registers)


@pytest.mark.parametrize(("stride", "use"), [(4, 1.0), (16, 0.25), (4096, 1 / 16), (-4096, 1 / 16)])
def test_a_stride_is_taken_from_the_registers(stride, use):
    code = read("vmovss xmm0,DWORD PTR [rax]; add rax,rcx", rcx=stride % 2**64)
    assert (code.line_use, code.is_chained, code.chases_pointers) == (use, False, False)


def test_accesses_that_share_their_lines_are_not_strided():
    code = read("vmovups ymm0,YMMWORD PTR [rax]; vaddps ymm1,ymm0,YMMWORD PTR [rax+0x20]; add rax,rcx", rcx=8192)
    assert (code.line_use, code.vector_share, code.is_chained) == (1.0, 1.0, False)


def test_a_chase_is_told_from_a_gather():
    chase = read("movsxd rcx,DWORD PTR [rdi+rcx*4]; inc rax")
    gather = read("movsxd rcx,DWORD PTR [rsi+rax*4]; vmovss xmm0,DWORD PTR [rdi+rcx*4]; inc rax")
    search = read("lea r8,[rcx+r9*1]; cmp DWORD PTR [rdi+r8*4],esi; cmovl rcx,r8")
    assert [code.chases_pointers for code in (chase, gather, search)] == [True, False, True]
    assert gather.is_indirect and not gather.is_chained


def test_a_sum_is_a_chain_in_a_register_or_in_memory():
    held = read("vaddss xmm0,xmm0,DWORD PTR [rax]; add rax,0x4")
    stored = read("mov ecx,DWORD PTR [rax]; add DWORD PTR [rsi],ecx; add rax,0x4")
    cleared = read("vxorps xmm0,xmm0,xmm0; vaddss xmm0,xmm0,DWORD PTR [rax]; add rax,0x4")
    assert [code.is_chained for code in (held, stored, cleared)] == [True, True, False]
    assert held.chain_is_float and read("lock add DWORD PTR [rsi],0x1; inc rax").has_atomics


def test_one_division_among_many_instructions_does_not_count():
    division = "vdivps ymm0,ymm1,ymm2"
    assert read(division).divides and not read(division + "; vmulps ymm3,ymm1,ymm2" * 40).divides


def test_remarks_of_gcc_and_clang():
    log = """
k.c:3:21: missed: couldn't vectorize loop
k.c:5:8: missed: not vectorized: complicated access pattern.
k.c:8:21: optimized: loop vectorized using 32 byte vectors
k.c:9:6: missed: statement clobbers memory: _5 = f (_4);
/src/m.c:4:5: remark: loop not vectorized: cannot prove it is safe to reorder floating-point operations; allow it [-Rpass-analysis=loop-vectorize]
m.c:7:3: remark: vectorized loop (vectorization width: 8, interleaved count: 4) [-Rpass=loop-vectorize]
"""  # noqa: E501
    assert remarks_in(log) == {
        ("k.c", 3): "complicated access pattern",
        ("k.c", 8): None,
        ("m.c", 4): "cannot prove it is safe to reorder floating-point operations",
        ("m.c", 7): None,
    }
