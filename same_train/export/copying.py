"""Copies a module, and the definitions of ours that it needs, into a package that stands alone.

So an export renders prompts, prepares pictures and routes tokens with the code that trained it.
Whole files would not do: they bring the kernels and the checkpoint store with them.
"""

import ast
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

_OURS = "same_"
# A plain record does for this one, which would make an export need pydantic.
_STAND_INS = {"Preparation": "from types import SimpleNamespace as Preparation"}


class _Module:
    def __init__(self, name: str) -> None:
        spec = find_spec(name)
        assert spec and spec.origin, name
        source = Path(spec.origin).read_text(encoding="utf-8")
        self._lines, self._tree = source.split("\n"), ast.parse(source)
        self.definitions = {own: node for node in self._tree.body for own in _bound(node)}
        self.kept: set[str] = set()

    def text(self) -> str:
        imports, code = list[str](), list[str]()
        for node in self._tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                imports += self._imports(node)
            elif self.kept.intersection(_bound(node)):
                code.append(self._source(node))
        head = [self._source(self._tree.body[0])] if ast.get_docstring(self._tree) else []
        return "\n\n".join([*head, "\n".join(imports), "\n" + "\n\n\n".join(code)]) + "\n"

    def _imports(self, node: ast.Import | ast.ImportFrom) -> Iterator[str]:
        names = [alias for alias in node.names if _local_name(alias) in self.kept]
        yield from (_STAND_INS[alias.name] for alias in names if alias.name in _STAND_INS)
        if names := [alias for alias in names if alias.name not in _STAND_INS]:
            listed = ", ".join(map(ast.unparse, names))
            if isinstance(node, ast.Import):
                yield f"import {listed}"
            else:
                origin = _our_origin(node)
                yield f"from {'.' + _flat(origin) if origin else node.module} import {listed}"

    def _source(self, node: ast.stmt) -> str:
        """With its decorators, and the comments above it."""
        start = min(own.lineno for own in [node, *getattr(node, "decorator_list", [])]) - 1
        while start and self._lines[start - 1].startswith("#"):
            start -= 1
        return "\n".join(self._lines[start : node.end_lineno])


def standalone(root: str) -> dict[str, str]:
    """The package's files, by name. `root` becomes its `__init__.py`."""
    modules = {root: _Module(root)}
    wanted = [(root, name) for name in modules[root].definitions]
    while wanted:
        place, name = wanted.pop()
        module = modules[place] = modules.get(place) or _Module(place)
        if name in module.kept:
            continue
        module.kept.add(name)
        node = module.definitions[name]
        if isinstance(node, ast.ImportFrom) and (origin := _our_origin(node)):
            imported = next(alias.name for alias in node.names if _local_name(alias) == name)
            wanted += [] if imported in _STAND_INS else [(origin, imported)]
        used = {own.id for own in ast.walk(node) if isinstance(own, ast.Name)}
        wanted += [(place, own) for own in used if own in module.definitions]
    return {
        f"{'__init__' if place == root else _flat(place)}.py": module.text()
        for place, module in modules.items()
    }


def _bound(node: ast.stmt) -> list[str]:
    match node:
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return list(map(_local_name, names))
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Assign() | ast.AnnAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found = (own for target in targets for own in ast.walk(target))
            return [own.id for own in found if isinstance(own, ast.Name)]
    return []


def _local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _our_origin(node: ast.ImportFrom) -> str | None:
    return node.module if node.module and node.module.startswith(_OURS) else None


def _flat(module: str) -> str:
    return "_".join(module.split(".")[1:])
