import numpy as np
import pytest

from benchmarks.sparse.generate import SETS, main
from kernwright.matrix_files import read_matrix

SCALE = 0.001


@pytest.mark.parametrize("recipe", SETS["fit"] + SETS["report"], ids=lambda recipe: recipe.name)
def test_a_matrix_is_repeatable_sorted_and_of_about_its_size(recipe):
    matrix = recipe.matrix(SCALE)
    assert matrix.has_canonical_format
    assert matrix.indices.dtype == matrix.indptr.dtype == np.int32
    assert 0.5 < matrix.nnz / (recipe.millions * 1e6 * SCALE) < 1.5
    assert (matrix != recipe.matrix(SCALE)).nnz == 0


def test_the_report_set_shares_no_seed_or_name_with_the_fit_set_and_has_new_kinds():
    fit, report = SETS["fit"], SETS["report"]
    assert len({recipe.seed for recipe in fit + report}) == len(fit + report)
    assert len({recipe.name for recipe in fit + report}) == len(fit + report)
    assert {recipe.kind for recipe in report} - {recipe.kind for recipe in fit}


def test_the_command_leaves_only_readable_matrices(tmp_path):
    main([str(tmp_path), "--set", "fit", "--scale", "0.0001"])
    assert {path.name for path in tmp_path.iterdir()} == {f"{r.name}.npz" for r in SETS["fit"]}
    assert all(read_matrix(path, "f64").nnz for path in tmp_path.iterdir())
