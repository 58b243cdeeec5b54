"""The helpers that a dump's reference calls but leaves out, read from FlashInfer's own source."""

import ast
import builtins
import importlib.util
import symtable
from functools import cached_property
from pathlib import Path

from kernwright.core.errors import InputError

TEMPLATES = "trace/templates"


def undefined_names(source: str) -> list[str]:
    module = symtable.symtable(source, "the reference", "exec")
    bound = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_local()}
    used, tables = set(), [module]
    for table in tables:
        tables += table.get_children()
        used |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return sorted(used - bound - vars(builtins).keys())


class FlashInferHelpers:
    """Reads the package in `folder`, or else any installed one, and never imports it."""

    def __init__(self, folder: Path | None = None) -> None:
        if folder and not (folder / TEMPLATES).is_dir():
            raise InputError(f"{folder} has no {TEMPLATES}. Give the package folder `flashinfer`.")
        installed = None if folder else importlib.util.find_spec("flashinfer")
        self._folder = Path(installed.origin).parent if installed and installed.origin else folder

    @cached_property
    def _modules(self) -> dict[str, ast.Module]:
        files = sorted((self._folder / TEMPLATES).glob("*.py")) if self._folder else []
        return {file.stem: ast.parse(file.read_bytes()) for file in files}

    def completed(self, source: str, entry: str) -> str:
        """They come from the module that has a reference of the same name."""
        if not undefined_names(source):
            return source
        homes = [
            name
            for name, module in self._modules.items()
            if any(isinstance(node, ast.FunctionDef) and node.name == entry for node in module.body)
        ]
        found: dict[str, str] = {}
        for home in homes[:1]:
            self._collect(source, home, found, set(_bound_names(ast.parse(source))))
        return "\n\n\n".join([source.rstrip(), *found.values()]) + "\n"

    def _collect(self, source: str, home: str, found: dict[str, str], known: set[str]) -> None:
        """Adds what `source` lacks to `found`, each after what it needs itself."""
        for name in undefined_names(source):
            if name not in known and (located := self._locate(name, home)):
                known.add(name)
                self._collect(*located, found, known)
                found[name] = located[0]

    def _locate(self, name: str, home: str) -> tuple[str, str] | None:
        """The statement that defines a name of a module, and the module that holds it."""
        for node in self._modules[home].body:
            if name not in _bound_names(node):
                continue
            if not isinstance(node, ast.ImportFrom) or node.level == 0:
                return ast.unparse(node), home
            if node.module in self._modules.keys() - {home}:
                return self._locate(name, str(node.module))
        return None


def _bound_names(node: ast.AST) -> list[str]:
    match node:
        case ast.Module(body):
            return [name for statement in body for name in _bound_names(statement)]
        case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
            return [name]
        case ast.Import(names) | ast.ImportFrom(_, names):
            return [alias.asname or alias.name for alias in names]
    return []
