"""First guesses follow the matrix's features, and stay within the knobs."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.dense_examples import EXAMPLES, grid, scattered

from kernwright.core.device import Device
from kernwright.matrix_files.csr import Csr
from kernwright.ops.spmm import cuda_templates
from kernwright.problems.sparse.features import matrix_features

# With one multiprocessor, a small matrix is a heavy load.
GPU = Device(kind="cuda", name="", processors=1, memory_bytes=1, cache_bytes=1, architecture="")


def template_for(matrix, columns, device=GPU, dtype="f64"):
    features = matrix_features(Csr.from_scipy(matrix, "A"))
    (template,) = cuda_templates.templates(features, columns, device, dtype)
    return template


@pytest.mark.parametrize("name", EXAMPLES)
def test_guesses_set_every_knob_to_one_of_its_choices(name):
    matrix = EXAMPLES[name](np.random.default_rng(0))
    for processors, dtype in (1, "f64"), (132, "f32"):
        device = GPU.model_copy(update={"processors": processors})
        for columns in 1, 3, 32, 100, 1000:
            template = template_for(matrix, columns, device, dtype)
            choices = {knob.name: knob.choices for knob in template.knobs}
            for guess in template.guesses:
                assert guess.keys() == choices.keys()
                assert all(value in choices[knob] for knob, value in guess.items())


def test_a_grid_gets_slices_and_bundles():
    matrix = grid(40, 3, np.random.default_rng(0))
    assert template_for(matrix, 1).guesses[0]["slices"] == 2
    assert template_for(matrix, 32).guesses[0]["bundle"] > 1


def test_scattered_rows_get_a_window_only_within_a_band():
    rng = np.random.default_rng(0)
    banded = scattered(rng.poisson(3, 3000), 2000, rng)
    spread = sp.csr_array((banded.data, banded.indices * 100, banded.indptr), (3000, 200_000))
    assert template_for(banded, 1).guesses[0]["window"] == 1
    assert template_for(spread, 1).guesses[0]["window"] == 0
    assert template_for(banded, 32).guesses[0]["bundle"] == 1


def test_a_light_load_gets_segments_and_a_heavy_scattered_one_panels():
    rng = np.random.default_rng(0)
    matrix = scattered(rng.poisson(8, 4000), 1_000_000, rng)
    many = GPU.model_copy(update={"processors": 132})
    assert template_for(matrix, 1).guesses[0]["panels"] == 1
    assert template_for(matrix, 1, many).guesses[0]["row_segments"] == 1


def test_a_mesh_is_clustered_and_a_graph_is_laid_out_on_the_device():
    rng = np.random.default_rng(0)
    mesh = template_for(grid(40, 3, rng), 128).guesses[0]
    graph = template_for(scattered(rng.zipf(2.2, 4000).clip(3, 500), 4000, rng), 128).guesses[0]
    assert not cuda_templates.converts_on_device(mesh)
    assert cuda_templates.converts_on_device(graph)


def test_a_dense_graph_takes_one_narrow_strip_at_a_time():
    rng = np.random.default_rng(0)
    first = template_for(scattered(rng.poisson(30, 1000), 1000, rng), 256).guesses[0]
    assert (first["strip"], first["side"]) == (256, 1)
