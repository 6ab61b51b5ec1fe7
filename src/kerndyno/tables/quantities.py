"""What a table's tree compares with its bounds: a size, a product of sizes or of tile counts, or a ratio of sizes."""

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
        product = self._product(sizes)
        return product // max(sizes[self.over], 1) if self.over else product

    def narrow(self, low: int | None, high: int | None, least: dict[str, int], most: dict[str, int]) -> None:
        """Moves each axis's ends in, past the sizes at which it cannot be from `low` up to, but without, `high`."""
        over_least, over_most = (max(least[self.over], 1), max(most[self.over], 1)) if self.over else (1, 1)
        for name, tile in self.factors:
            if high and (rest := self._product(least, but=name)):
                most[name] = min(most[name], (high * over_most - 1) // rest * tile)
            if low:
                rest = max(self._product(most, but=name), 1)
                least[name] = max(least[name], (low * over_least - 1) // rest * tile + 1)
        if self.over and high and self._product(least) >= high:
            least[self.over] = max(least[self.over], self._product(least) // high + 1)
        if self.over and low:
            most[self.over] = min(most[self.over], self._product(most) // low)

    def _product(self, sizes: Mapping[str, int], but: str | None = None) -> int:
        product = 1
        for name, tile in self.factors:
            if name != but:
                product *= -(-sizes[name] // tile)
        return product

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
