"""Jinja2's syntax, with powers as in mathematics, and the changes to its tree that the other parts rely on."""

from collections.abc import Collection
from typing import Any

from jinja2 import nodes
from jinja2.parser import Parser
from jinja2.visitor import NodeTransformer


def function_name(name: str) -> str:
    """Functions have names apart from values, so a parameter may be called `range`, and `{{ range }}` needs one."""
    return f"_enkal_{name}"


class MathematicalParser(Parser):
    """Jinja2 reads -k ** 2 as (-k) ** 2, and a ** b ** c as (a ** b) ** c."""

    def parse_pow(self) -> nodes.Expr:
        is_signed, line = self.stream.current.type in ("add", "sub"), self.stream.current.lineno
        base = self.parse_unary()
        if not self.stream.skip_if("pow"):
            return base
        if is_signed and isinstance(base, nodes.Neg | nodes.Pos):
            return type(base)(nodes.Pow(base.node, self.parse_pow(), lineno=line), lineno=line)
        if is_signed:
            self.fail("it is unclear whether the sign comes before the filter and the power. Add brackets", line)
        return nodes.Pow(base, self.parse_pow(), lineno=line)

    def parse(self) -> nodes.Template:
        tree = super().parse()
        for node in tree.find_all((nodes.Add, nodes.Mul)):
            if _could_lengthen_a_list(node):
                self.fail(
                    f"{node.operator} on a list in square brackets could mean arithmetic, or a longer list. For "
                    "arithmetic, give the list a name with {% set %} first. To repeat or join values, use a loop",
                    node.lineno,
                )
        for name in tree.find_all(nodes.Name):
            if name.name == "self":
                self.fail("the placeholder 'self' is not a parameter: Jinja2 keeps that name for itself", name.lineno)
        return tree


def _could_lengthen_a_list(node: nodes.BinExpr) -> bool:
    """As [k] * 3, [a, b] * 2, [a, b] + [c, d] and k + [0] do in Python."""
    lists = [side for side in (node.left, node.right) if isinstance(side, nodes.List)]
    if any(len(each.items) == 1 for each in lists):
        return True
    if isinstance(node, nodes.Add):
        return len(lists) == 2
    return bool(lists) and any(isinstance(getattr(side, "value", None), int) for side in (node.left, node.right))


class Rewriter(NodeTransformer):
    """Turns loops, `~` and the names of `functions` into calls to the environment. Jinja2 has no hook for them."""

    def __init__(self, tree: nodes.Template, functions: Collection[str]) -> None:
        self._functions = set(functions) - {macro.name for macro in tree.find_all(nodes.Macro)}
        self._open_loops: list[int | None] = [None]
        self._loops = 0

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        if isinstance(node.node, nodes.Name) and node.node.name in self._functions:
            node.node.name = function_name(node.node.name)
        return self.generic_visit(node)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _call("concatenate", list(map(self.visit, node.nodes)), node.lineno)

    def visit_Tuple(self, node: nodes.Tuple) -> nodes.Node:
        """Jinja2 parses k[:, 0], but cannot compile it."""
        for at, item in enumerate(node.items):
            if isinstance(item, nodes.Slice):
                ends = [end or nodes.Const(None) for end in (item.start, item.stop, item.step)]
                node.items[at] = _call("slice", ends, node.lineno)
        return self.generic_visit(node)

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self._loops += 1
        loop, outer_loop = self._loops, self._open_loops[-1]
        self._open_loops.append(loop)
        self.generic_visit(node)
        self._open_loops.pop()
        node.iter = _call("loop_over", [node.iter, nodes.Const(loop), nodes.Const(outer_loop)], node.lineno)
        return node


def _call(name: str, arguments: list[Any], line: int) -> nodes.Call:
    call = nodes.Call(nodes.Name(function_name(name), "load"), arguments, [], None, None)
    call.set_lineno(line)
    return call
