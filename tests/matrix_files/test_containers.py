"""Compressed files, archives, .npz and .mat, and the limits on their size."""

import bz2
import gzip
import io
import lzma
import re
import resource
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support.matrix_files import entries_of, matrix_market, rutherford_boeing, to_scipy

from kernwright.core.errors import InputError
from kernwright.matrix_files import read_matrix, text
from kernwright.matrix_files.matlab import load_matlab

MATRIX = ((2, 3), {(0, 0): 1.5, (0, 2): 0.0, (1, 1): -2.0})
NONZERO = ((2, 3), {(0, 0): 1.5, (1, 1): -2.0})
TEXT = matrix_market(*MATRIX).encode()
SIDE_FILE = b"%%MatrixMarket matrix array real general\n2 1\n7\n8\n"
BANNER = b"%%MatrixMarket matrix coordinate real general\n"


def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_told_by_content_and_damage_is_noticed(read, refusal, compress):
    packed = compress(TEXT)
    assert read(packed, "named-wrongly.mtx") == read(TEXT, "plain.mtx.gz") == MATRIX
    assert "truncated or damaged" in refusal(packed[:-6], "a.mtx.gz")
    assert "truncated or damaged" in refusal(packed[:-6] + b"broken", "a.mtx.gz")


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize(
    "files",
    [
        {"m/m_b.mtx": SIDE_FILE, "m/m_nodename.txt": b"x", "m/m.mtx": TEXT, "m/m_x.mtx": SIDE_FILE},
        {"m/m.rb": rutherford_boeing(*MATRIX).encode(), "m/m_b.mtx": SIDE_FILE},
        {"m_b.mtx": SIDE_FILE, "m.mtx": TEXT, "._m.mtx": b"\0", "readme.html": b""},
    ],
)
def test_an_archive_gives_its_main_matrix(read, pack, files):
    assert read(pack(files), "renamed.tar.gz") == MATRIX


@pytest.mark.parametrize("pack", [tar, zipped])
def test_unclear_archives_are_refused(refusal, pack):
    assert "several matrices ('a.mtx', 'b.mtx')" in refusal(pack({"a.mtx": TEXT, "b.mtx": TEXT}))
    assert "has no file that ends in .mtx" in refusal(pack({"notes.txt": b"x"}))
    assert "line 6: in 'a.mtx', this is one entry more" in refusal(pack({"a.mtx": TEXT + b"1 1 1"}))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_npz_in_every_layout(read, layout):
    content = written(scipy.sparse.save_npz, to_scipy(*NONZERO).asformat(layout))
    assert read(content, "a.npz") == NONZERO


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"indices": [0, 10**9]}, "index out of range"),
        ({"indices": [0, -1]}, "index out of range"),
        ({"indptr": [0, 10**9, 2]}, "index out of range"),
        ({"indices": [0.5, 1]}, "not an integer type"),
        ({"data": [1j, 2]}, "complex values"),
        ({"data": np.array([{}, {}])}, "not a whole file"),
        ({"format": "bsr", "shape": [5, 4], "data": np.ones((2, 2, 2))}, "do not tile"),
        ({"format": "bsr", "data": np.ones((2, 0, 2))}, "not a whole file"),
        ({"format": "eye"}, "not a whole file"),
        ({"shape": [10**12, 2]}, "the limit is 2,147,483,647"),
    ],
)
def test_bad_npz_files_are_refused(refusal, change, cause):
    arrays = {"format": "csc", "shape": [2, 2], "indices": [0, 1], "indptr": [0, 1, 2]}
    assert cause in refusal(written(np.savez, **({"data": [1.0, 2]} | arrays | change)), "a.npz")


def test_an_npz_of_other_arrays_or_false_sizes_is_refused(refusal):
    assert "holds no sparse matrix" in refusal(written(np.savez, np.eye(2)), "a.npz")
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    content = zipped({"format.npy": written(np.lib.format.write_array_header_1_0, claim)})
    assert "announces 1,000,000,000,000 elements" in refusal(content, "a.npz")


def test_a_suitesparse_mat_file_gets_its_zeros_back(read):
    fields = {"A": to_scipy(*NONZERO), "Zeros": to_scipy((2, 3), {(0, 2): 1}), "name": "HB/x"}
    problem = fields | {"b": np.ones((2, 2)), "aux": {"coord": np.ones((2, 3))}}
    assert read(written(scipy.io.savemat, {"Problem": problem}, do_compression=True)) == MATRIX


def test_a_damaged_mat_file_is_refused(refusal):
    content = written(scipy.io.savemat, {"A": to_scipy(*NONZERO)})
    assert "not a whole MATLAB file" in refusal(content[:-9], "a.mat")
    reserved_type = content[:176] + b"\x08" + content[177:]  # SciPy crashes on it.
    assert "MATLAB" in refusal(reserved_type, "a.mat")


@pytest.mark.parametrize("kind", [19, 32, 0x7FFF])
def test_values_of_an_unknown_type_are_never_read_as_another(tmp_path, kind):
    content = written(scipy.io.savemat, {"b": np.ones(3), "A": to_scipy(*NONZERO)})
    at = content.rindex(b"\x09\x00\x00\x00")  # The tag of A's doubles.
    (tmp_path / "a.mat").write_bytes(content[:at] + kind.to_bytes(2, "little") + content[at + 2 :])
    with pytest.raises(text.Unreadable, match=f"damaged MATLAB file: no data has the type {kind}"):
        load_matlab(tmp_path / "a.mat")


@pytest.mark.parametrize("version", ["4", "5"])
def test_the_only_matrix_in_a_mat_file_is_chosen(tmp_path, version):
    path = tmp_path / "a.mat"
    for matrix in (to_scipy(*NONZERO), to_scipy(*NONZERO).toarray()):
        scipy.io.savemat(path, {"b": np.ones(3), "K": matrix, "n": 3}, format=version)
        name, found = load_matlab(path)
        assert (name, entries_of(found)) == ("K", NONZERO)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"K": np.eye(2), "M": np.eye(2)}, "several matrices ('K', 'M')"),
        ({"b": np.ones(3)}, "holds no matrix"),
        ({"K": np.eye(2) * 1j}, "complex values"),
    ],
)
def test_unclear_mat_files_are_refused(tmp_path, variables, cause):
    scipy.io.savemat(tmp_path / "a.mat", variables)
    with pytest.raises((InputError, text.Unreadable), match=re.escape(cause)):
        load_matlab(tmp_path / "a.mat")


def test_a_version_73_mat_file(tmp_path):
    h5py = pytest.importorskip("h5py")
    path = tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, entries in (("A", NONZERO[1]), ("Zeros", {(0, 2): 1})):
            columns, group = to_scipy((2, 3), entries).tocsc(), file.create_group(f"Problem/{name}")
            group.attrs["MATLAB_sparse"] = np.uint64(2)
            group["data"] = columns.data
            group["ir"], group["jc"] = np.uint64(columns.indices), np.uint64(columns.indptr)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")
    assert entries_of(read_matrix(path)) == MATRIX


def test_what_is_not_a_file_is_refused(tmp_path):
    for path, cause in ((tmp_path / "absent.mtx", "no such file"), (tmp_path, "it is a folder")):
        with pytest.raises(InputError, match=cause):
            read_matrix(path)


def test_endless_comments_are_refused(refusal, monkeypatch):
    monkeypatch.setattr(text, "SPARE_LINES", 100)
    for content in (BANNER + b"%\n" * 999, TEXT + b"\n" * 999, b"1 2\n" + b"#\n" * 999):
        assert "over 100 comments and blank lines" in refusal(content, "a.txt")


def endless(start, repeated):
    """Ten gigabytes, as a chain of gzip members."""
    return gzip.compress(start) + gzip.compress(repeated * (2**22 // len(repeated))) * 2500


def test_huge_claims_and_endless_files_are_refused_under_a_memory_cap(tmp_path):
    files = {
        "the limit is 2,147,483,647": BANNER + b"9 9 1000000000000\n1 1 1\n",
        "10,000,000,000 entries": b"%%MatrixMarket matrix array real general\n100000 100000\n",
        "GB of memory": BANNER + b"2000000000 2000000000 1\n1 1 1\n",
        "but this process may use 2.15 GB": BANNER + b"9 9 2000000000\n1 1 1\n",
        "unpacks to over": endless(b"", b"\0"),
        "a line is over": BANNER + b" " * 2**23,
        "over 200 times its size": endless(BANNER + b"9 9 30000000\n", b"1 1 1\n"),
        "unpack it first": endless(b"", b"1 2\n"),
    }
    for number, content in enumerate(files.values()):
        (tmp_path / str(number)).write_bytes(content)
    program = (
        "import pathlib, sys\n"
        "from kernwright.core.errors import KernwrightError\n"
        "from kernwright.matrix_files import read_matrix\n"
        "for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):\n"
        "    try: read_matrix(path)\n"
        "    except KernwrightError as error: print(error)\n"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path],
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )
    for cause, message in zip(files, printed.splitlines(), strict=True):
        assert cause in message
