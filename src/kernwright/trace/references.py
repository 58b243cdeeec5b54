"""What the source of a reference shows about its inputs. It is never run here."""

import ast
import functools
from collections.abc import Iterator


def _run(module: ast.Module) -> ast.FunctionDef:
    return [n for n in module.body if isinstance(n, ast.FunctionDef) and n.name == "run"][-1]


def _parameters(run: ast.FunctionDef) -> list[str]:
    return [argument.arg for argument in run.args.posonlyargs + run.args.args]


@functools.lru_cache(maxsize=256)
def in_input_order(source: str, inputs: tuple[str, ...]) -> str:
    """Calls go by position. Where `run` names the inputs in another order, a new one swaps them."""
    parameters = _parameters(_run(ast.parse(source)))
    if parameters == list(inputs) or sorted(parameters) != sorted(inputs):
        return source
    return (
        f"{source.rstrip()}\n\n\n_run_in_its_own_order = run\n\n\n"
        f"def run({', '.join(inputs)}):\n"
        f"    return _run_in_its_own_order({', '.join(parameters)})\n"
    )


@functools.lru_cache(maxsize=256)
def only_written(source: str, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """The inputs that `run` assigns into and never reads: outputs, whether declared so or not."""
    run = _run(ast.parse(source))
    nodes = list(ast.walk(run))
    stores = {n.value for n in nodes if isinstance(n, ast.Subscript) and type(n.ctx) is ast.Store}
    harmless = stores.union(*map(_tested_for_none, nodes))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    written = {name.id for name in names if name in stores}
    used = {name.id for name in names if name not in harmless}
    return tuple(n for n in inputs if n in _parameters(run) and n in written and n not in used)


def _tested_for_none(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Compare(tested, [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
            yield tested
