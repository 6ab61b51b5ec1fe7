"""What a table's tree compares with its bounds: a size, a product of sizes or of tile counts, or a ratio of sizes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Quantity:
    """Each factor is an axis and the length of a tile along it. It moves only one way as any one size grows."""

    factors: tuple[tuple[str, int], ...]
    over: str | None = None

    @property
    def axes(self) -> list[str]:
        return [name for name, _ in self.factors] + ([self.over] if self.over else [])

    def __call__(self, sizes: Mapping[str, int]) -> int:
        product = math.prod(-(-sizes[name] // tile) for name, tile in self.factors)
        return product // max(sizes[self.over], 1) if self.over else product

    def narrow(self, low: int | None, high: int | None, least: dict[str, int], most: dict[str, int]) -> None:
        """Moves each axis's ends in, past the sizes at which it cannot be from `low` up to, but without, `high`."""
        over_least, over_most = (max(end[self.over], 1) if self.over else 1 for end in (least, most))
        for at, (name, tile) in enumerate(self.factors):
            rest = Quantity(self.factors[:at] + self.factors[at + 1 :])
            if high and rest(least):
                most[name] = min(most[name], (high * over_most - 1) // rest(least) * tile)
            if low:
                least[name] = max(least[name], (low * over_least - 1) // max(rest(most), 1) * tile + 1)
        product = Quantity(self.factors)
        if self.over and high and product(least) >= high:
            least[self.over] = max(least[self.over], product(least) // high + 1)
        if self.over and low:
            most[self.over] = min(most[self.over], product(most) // low)

    def __str__(self) -> str:
        product = " * ".join(name if tile == 1 else f"cdiv({name}, {tile})" for name, tile in self.factors)
        return f"{product} // max({self.over}, 1)" if self.over else product


@lru_cache(1024)
def quantity(text: str) -> Quantity:
    """The inverse of `str`. Any other text is taken for the name of an axis."""
    if ratio := re.fullmatch(r"(\w+) // max\((\w+), 1\)", text):
        return Quantity(((ratio[1], 1),), ratio[2])
    tiled = {part: re.fullmatch(r"cdiv\((\w+), ([1-9]\d{0,8})\)", part) for part in text.split(" * ")}
    return Quantity(tuple((one[1], int(one[2])) if (one := tiled[part]) else (part, 1) for part in text.split(" * ")))
