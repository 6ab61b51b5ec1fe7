"""What a kernel says about its tools."""

import pytest

from kerndyno.spec.tooling import as_options


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("-O2 -I inc", ("-O2", "-I", "inc")),
        ("-I inc", ("-I", "inc")),
        ("-include a.h -O2", ("-include", "a.h", "-O2")),
        ("-DT=unsigned int", ("-DT=unsigned int",)),
    ],
)
def test_one_string_may_hold_flags_with_their_values(text, flags):
    assert as_options(text, "`options`") == flags
