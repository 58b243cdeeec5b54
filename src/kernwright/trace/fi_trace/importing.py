"""Adding dumps to a dataset."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kernwright.core.errors import InputError
from kernwright.core.record import Record, describe_fault
from kernwright.core.text import decode_text
from kernwright.trace import layout
from kernwright.trace.dataset import MAX_RECORD_BYTES, Dataset
from kernwright.trace.fi_trace.helpers import FlashInferHelpers, undefined_names
from kernwright.trace.fi_trace.repairs import normalised
from kernwright.trace.writer import DatasetWriter


class Imported(Record):
    added: list[str]
    present: list[str]
    """The dataset has a definition of this name already, and keeps it."""
    incomplete: dict[str, list[str]]
    """For an added definition: the helpers that its reference calls and the dump lacks."""
    refused: dict[str, str]
    """By file: the reason."""


def import_dumps(source: Path, folder: Path, flashinfer: Path | None = None) -> Imported:
    """Add a dump, or a folder of them, to the dataset in `folder`, which may be new.

    `flashinfer` is the package's folder, by default that of the installed one.
    """
    files = [source] if source.is_file() else sorted(source.glob("*.json"))
    if not files:
        raise InputError(f"{source} holds no .json files. Give FLASHINFER_TRACE_DUMP_DIR's folder.")
    helpers, writer = FlashInferHelpers(flashinfer), DatasetWriter(folder)
    names = _names_in_use(folder)
    result = Imported(added=[], present=[], incomplete={}, refused={})
    for file in files:
        try:
            definition = normalised(_read(file), helpers)
        except (InputError, ValueError, OSError, RecursionError, SyntaxError) as error:
            result.refused[file.name] = _reason(error)
            continue
        name = definition.name
        if {name, layout.file_name(name)} & names:
            result.present.append(name)
            continue
        writer.add_definition(definition)
        names.add(name)
        result.added.append(name)
        if missing := undefined_names(definition.reference):
            result.incomplete[name] = missing
    return result


def _names_in_use(folder: Path) -> set[str]:
    """Files' names count too, so that not even an unreadable definition is overwritten."""
    if not folder.exists():
        return set()
    dataset = Dataset(folder)
    return {*dataset.definitions, *(Path(file).stem for file in dataset.files(layout.DEFINITIONS))}


def _read(file: Path) -> Any:
    if not file.is_file() or file.stat().st_size > MAX_RECORD_BYTES:
        raise InputError(f"it is not a plain file of at most {MAX_RECORD_BYTES >> 20} MiB")
    return json.loads(decode_text(file.read_bytes(), "strict"))


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return describe_fault(error.errors()[0], "the dump")
    return f"it is not JSON: {error}" if isinstance(error, json.JSONDecodeError) else str(error)
