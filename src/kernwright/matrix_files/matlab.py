"""MATLAB's .mat files.

The libraries that read them can crash on a damaged file, so they run in a process of their own,
which hands the matrix back as an .npz file.
"""

import json
import os
import resource
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from kernwright.core.errors import InputError, KernwrightError, MachineError
from kernwright.core.memory import memory_limit_bytes, require_memory
from kernwright.matrix_files.csr import Csr, check_size
from kernwright.matrix_files.entries import COMPLEX, MatrixFile
from kernwright.matrix_files.graphs import ReadOptions
from kernwright.matrix_files.npz import WORKING_COPIES, read_npz
from kernwright.matrix_files.text import Unreadable, quoted

_PROGRAM = f"import sys; from {__name__} import convert; sys.exit(convert(*sys.argv[1:]))"
_HDF5_SIGNATURE, _HDF5_START = b"\x89HDF", 512
_HEADER_BYTES, _TAG_BYTES = 128, 8
_MI_MATRIX, _MI_COMPRESSED, _LAST_TYPE = 14, 15, 18


def read_matlab(path: Path, variable: str = "") -> MatrixFile:
    with tempfile.TemporaryDirectory() as folder:
        converted = Path(folder, "matrix.npz")
        command = [sys.executable, "-P", "-c", _PROGRAM, str(path), str(converted), variable]
        done = subprocess.run(command, capture_output=True, text=True)
        try:
            answer = json.loads(done.stdout)
        except ValueError:
            raise Unreadable("the MATLAB reader crashed on it. The file may be damaged.") from None
        if done.returncode:
            raise (InputError if done.returncode == InputError.exit_code else MachineError)(answer)
        return MatrixFile(read_npz(converted, ReadOptions()).matrix, f"MATLAB, variable {answer}")


def convert(source: str, destination: str, variable: str) -> int:
    """The other process's main function. It prints the variable's name, or what went wrong."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (memory_limit_bytes(),) * 2)
    try:
        name, matrix = load_matlab(Path(source), variable)
        try:
            scipy.sparse.save_npz(destination, matrix.to_scipy(), compressed=False)
        except OSError as error:
            raise MachineError(f"Cannot write {destination}: {error.strerror}.") from error
    except (KernwrightError, Unreadable) as error:
        print(json.dumps(str(error)))
        return getattr(error, "exit_code", InputError.exit_code)
    print(json.dumps(name))
    return 0


def load_matlab(path: Path, variable: str = "") -> tuple[str, Csr]:
    with path.open("rb") as file:
        file.seek(_HDF5_START)
        is_hdf5 = file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE
    try:
        variables = _hdf5_variables(path, variable) if is_hdf5 else _classic_variables(path)
    except (KernwrightError, Unreadable):
        raise
    except MemoryError as error:
        raise MachineError("It unpacks to more than fits in memory.") from error
    except Exception as error:  # The libraries raise errors of many kinds on a damaged file.
        raise Unreadable(f"it is not a whole MATLAB file: {quoted(str(error))}.") from error
    name = _choose(variables, variable)
    matrix = Csr.from_scipy(variables[name], f"Its variable {quoted(name)}")
    if name == "Problem.A" and "Problem.Zeros" in variables:
        matrix = _with_zeros(matrix, Csr.from_scipy(variables["Problem.Zeros"]))
    return name, matrix


def _choose(variables: Mapping[str, Any], wanted: str) -> str:
    if wanted in variables:
        return wanted
    if wanted:
        listed = ", ".join(map(quoted, list(variables)[:10])) or "none"
        raise Unreadable(f"it has no matrix {quoted(wanted)}. It has {listed}.")
    if "Problem.A" in variables:
        return "Problem.A"
    matrices = [name for name, value in variables.items() if min(value.shape) > 1]
    sparse = [name for name, value in variables.items() if scipy.sparse.issparse(value)]
    choices = [name for name in sparse if name in matrices] or matrices or sparse
    if len(choices) == 1:
        return choices[0]
    if not choices:
        raise Unreadable("it holds no matrix: at most vectors, scalars and other variables.")
    listed = ", ".join(map(quoted, choices[:5]))
    raise Unreadable(f"it holds several matrices ({listed}). Choose one, as in FILE.mat:NAME.")


def _with_zeros(matrix: Csr, zeros: Csr) -> Csr:
    """MATLAB drops stored zeros, so SuiteSparse keeps their pattern in a second matrix."""
    if (zeros.rows, zeros.cols) != (matrix.rows, matrix.cols):
        raise Unreadable("Problem.Zeros and Problem.A differ in size.")
    first, second = matrix.to_scipy().tocoo(), zeros.to_scipy().tocoo()
    values = np.append(first.data, np.zeros(second.nnz))
    places = (np.append(first.row, second.row), np.append(first.col, second.col))
    return Csr.from_scipy(scipy.sparse.coo_array((values, places), shape=first.shape))


def _require_known_types(path: Path) -> None:
    """SciPy looks a type up beyond the end of its table, and may read the numbers as another.

    Compressed elements have a checksum, and version 4 has no tags.
    """
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] != 1:
            return
        file.seek(0)
        layout = "<II" if file.read(_HEADER_BYTES).endswith(b"IM") else ">II"
        while len(tag := file.read(_TAG_BYTES)) == _TAG_BYTES:
            word, size = struct.unpack(layout, tag)
            size_within_tag, kind = divmod(word, 1 << 16)
            if kind > _LAST_TYPE:
                raise Unreadable(f"it is a damaged MATLAB file: no data has the type {kind}.")
            if kind != _MI_MATRIX and not size_within_tag:  # A matrix's parts follow its tag.
                file.seek(
                    size if kind == _MI_COMPRESSED else size + -size % _TAG_BYTES, os.SEEK_CUR
                )


def _classic_variables(path: Path) -> dict[str, Any]:
    """The two-dimensional numeric variables, and such fields of structures."""
    _require_known_types(path)
    found = dict(scipy.io.loadmat(path, appendmat=False, spmatrix=False))
    for name, value in list(found.items()):
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            found.update({f"{name}.{field}": value[field].item() for field in value.dtype.names})
    return {
        name: value
        for name, value in found.items()
        if _is_numeric_matrix(value) and not name.startswith("__")
    }


def _is_numeric_matrix(value: Any) -> bool:
    if getattr(value, "ndim", 0) != 2:
        return False
    return value.dtype.kind in "biufc" or value.dtype.names == ("real", "imag")


def _hdf5_variables(path: Path, wanted: str) -> dict[str, Any]:
    try:
        import h5py
    except ImportError as error:
        raise MachineError(
            "MATLAB's -v7.3 files need h5py. Install it with `pip install h5py` "
            "(the extra `mat`), or save the matrix with -v7."
        ) from error

    def members(group: Any) -> dict[str, Any]:
        inside = (name for name in group if type(group.get(name, getlink=True)) is h5py.HardLink)
        return {name: group[name] for name in inside if not name.startswith("#")}

    with h5py.File(path, "r") as file:
        nodes = members(file)
        for name, node in list(nodes.items()):
            if isinstance(node, h5py.Group) and "MATLAB_sparse" not in node.attrs:
                nodes.update({f"{name}.{field}": child for field, child in members(node).items()})
        if wanted in nodes and wanted != "Problem.A":
            nodes = {wanted: nodes[wanted]}
        elif "Problem.A" in nodes:
            nodes = {name: nodes[name] for name in ("Problem.A", "Problem.Zeros") if name in nodes}
        found = {}
        for name, node in nodes.items():
            if "MATLAB_sparse" in node.attrs:
                found[name] = _hdf5_sparse(int(node.attrs["MATLAB_sparse"]), members(node))
            elif node.attrs.get("MATLAB_class") != b"char" and _is_numeric_matrix(node):
                found[name] = _hdf5_array(node).T
        return found


def _hdf5_sparse(rows: int, parts: Mapping[str, Any]) -> Any:
    """A matrix with no entries has neither `data` nor `ir`."""
    cols = parts["jc"].size - 1
    check_size("Its matrix", rows, cols, parts["ir"].size if "ir" in parts else 0)
    data, row, starts = (
        _hdf5_array(parts[name]).ravel() if name in parts else np.empty(0)
        for name in ("data", "ir", "jc")
    )
    arrays = (data, row.astype(np.int64), starts.astype(np.int64))
    return scipy.sparse.csc_array(arrays, shape=(rows, cols))


def _hdf5_array(dataset: Any) -> Any:
    if dataset.dtype.names:
        raise Unreadable(COMPLEX)
    require_memory(WORKING_COPIES * dataset.size * dataset.dtype.itemsize, "Reading it")
    return dataset[()]
