"""Rules and derived values that are given as strings."""

import ast
import math
from collections.abc import Collection, Mapping
from typing import Any

import simpleeval

from kerndyno.spec.errors import Error, suggest

FUNCTIONS: dict[str, Any] = {
    "abs": abs,
    "min": min,
    "max": max,
    "cdiv": lambda a, b: -(-a // b),
    "clamp": lambda value, low, high: max(low, min(value, high)),
}
_SYNTAX = (
    *(ast.Constant, ast.Name, ast.Load, ast.Call, ast.IfExp, ast.Tuple, ast.List),
    *(ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop, ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop),
)


def _power(base: Any, exponent: Any) -> Any:
    """simpleeval's own limits the base, which here is often a size. This limits the result."""
    if abs(base) > 1 and exponent * math.log2(abs(base)) > 4096:
        raise OverflowError("the power is too large")
    return base**exponent


_OPERATORS = {**simpleeval.DEFAULT_OPERATORS, ast.Pow: _power}


class Expression:
    """Arithmetic, comparisons and logic over names, in Python's syntax. It can reach nothing else."""

    def __init__(self, text: str, role: str) -> None:
        self.text, self.role = text, role
        try:
            self.tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, AttributeError):
            raise Error(f"{role} {text!r} is not an expression. Use Python's syntax: and, or, not, ==.") from None
        nodes = list(ast.walk(self.tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        refused = [node for node in nodes if not isinstance(node, _SYNTAX)]
        refused += [node for node in called if not (isinstance(node, ast.Name) and node.id in FUNCTIONS)]
        if refused:
            raise Error(
                f"{role} {text!r} uses {ast.unparse(refused[0])!r}. An expression may use names, literals, "
                f"operators and the functions {', '.join(FUNCTIONS)}."
            )
        self.names = frozenset(node.id for node in nodes if isinstance(node, ast.Name) and node not in called)
        self._evaluator = simpleeval.EvalWithCompoundTypes(_OPERATORS, dict(FUNCTIONS))

    def terms(self) -> list["Expression"]:
        """The operands of a top-level `and`, or else the expression itself."""
        if not (isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.And)):
            return [self]
        return [term for value in self.tree.values for term in Expression(ast.unparse(value), self.role).terms()]

    def require(self, known: Collection[str]) -> None:
        for name in sorted(self.names):
            if name not in known:
                raise Error(f"{self.role} {self.text!r} names {name!r}, which is unknown. {suggest(name, known)}")

    def __call__(self, scope: Mapping[str, Any]) -> Any:
        """Its value. Not for two threads at once."""
        self._evaluator.names = scope
        try:
            return self._evaluator.eval(self.text, self.tree)
        except (simpleeval.InvalidExpression, ArithmeticError, TypeError, ValueError) as error:
            given = ", ".join(f"{name}={scope.get(name)!r}" for name in sorted(self.names))
            raise Error(f"{self.role} {self.text!r} fails with {given}: {error}. Guard it with `and`.") from error
