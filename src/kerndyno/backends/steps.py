"""Steps with constants of their own. The source is compiled once for each set of constants, and the results joined."""

from collections.abc import Sequence
from dataclasses import replace

from kerndyno.backends.protocol import Binary, Variant


def split(variant: Variant) -> list[Variant]:
    """In which no call has constants of its own."""
    if not any(call.constants for call in variant.calls):
        return [variant]
    return [
        Variant(
            variant.unit,
            {**variant.constants, **dict(own)},
            tuple(replace(call, constants=()) for call in variant.calls if call.constants == own),
        )
        for own in dict.fromkeys(call.constants for call in variant.calls)
    ]


def joined(variant: Variant, parts: Sequence[Binary]) -> Binary:
    """From the binaries of `split`. Its notes say which part has each call, and as which of its own."""
    if len(parts) == 1:
        return parts[0]
    sets = [call.constants for call in variant.calls]
    found = [([*dict.fromkeys(sets)].index(own), sets[:at].count(own)) for at, own in enumerate(sets)]
    calls = [{"part": part, "index": index, "noted": parts[part].calls[index]} for part, index in found]
    dependencies = {name: digest for part in parts for name, digest in part.dependencies.items()}
    warnings = list(dict.fromkeys(text for part in parts for text in part.warnings))
    return Binary(b"".join(part.code for part in parts), calls, {}, dependencies, warnings, tuple(parts))


def places(binary: Binary) -> list[tuple[int, int]]:
    """For each call, the number of its part, and its number there. A whole binary is its own first part."""
    return [(noted["part"], noted["index"]) if binary.parts else (0, at) for at, noted in enumerate(binary.calls)]
