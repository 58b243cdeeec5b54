"""Where a call comes from: its line, its module, its model and the libraries."""

import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import torch

LIBRARIES = ("torch", "triton", "transformers", "diffusers", "fla", "flashinfer", "sglang", "vllm")
FRAMEWORK_MODULES = ("kernwright.", "torch.")
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass(frozen=True)
class Provenance:
    call_site: str
    module: str | None
    model: str | None
    libraries: dict[str, str]

    @classmethod
    def here(cls) -> "Provenance":
        return cls(_call_site(), _module_path(), _model(), _libraries())


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


def _call_site() -> str:
    """By module and not by file, so that a dataset holds no one's folders."""
    for frame in _frames():
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(FRAMEWORK_MODULES):
            return f"{module}:{frame.f_code.co_qualname}:{frame.f_lineno}"
    return "unknown"


def _module_path() -> str | None:
    """Of the innermost running module, from the outermost one that holds it."""
    frames = (frame for frame in _frames() if frame.f_code.co_name in ("forward", "_call_impl"))
    owners = (frame.f_locals.get("self") for frame in frames)
    running = [owner for owner in owners if isinstance(owner, torch.nn.Module)]
    for root in reversed(running):
        for path, module in root.named_modules():
            if module is running[0]:
                return str(path) or None
    return None


def _model() -> str | None:
    """The name in the Hugging Face config of a module that is running, if it is a hub's name.

    A folder or a URL is not kept, because it may name a person or hold a password.
    """
    for frame in _frames():
        if frame.f_code.co_name == "forward":
            config = getattr(frame.f_locals.get("self"), "config", None)
            if name := str(getattr(config, "_name_or_path", None) or ""):
                return name if HUB_NAME.fullmatch(name) and not Path(name).exists() else None
    return None


def _libraries() -> dict[str, str]:
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    versions |= {"python": platform.python_version(), "cuda": torch.version.cuda}
    return {name: str(version) for name, version in versions.items() if version}
