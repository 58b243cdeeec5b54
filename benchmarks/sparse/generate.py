"""Writes the large generated matrices: a set to fit templates on, and a set only to report on."""

import argparse
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks.sparse import kinds

MILLION = 1_000_000
LEAST_ENTRIES = 2000


@dataclass(frozen=True)
class Recipe:
    kind: kinds.Kind
    millions: int
    """Of entries, roughly."""
    seed: int

    @property
    def name(self) -> str:
        return f"{self.kind.__name__}_{self.millions}m"

    def matrix(self, scale: float = 1.0) -> sp.csr_matrix:
        rng = np.random.default_rng(self.seed)
        pattern = self.kind(max(LEAST_ENTRIES, round(self.millions * MILLION * scale)), rng)
        pattern.sum_duplicates()
        arrays = pattern.indices.astype(np.int32), pattern.indptr.astype(np.int32)
        return sp.csr_matrix((rng.uniform(-1, 1, pattern.nnz), *arrays), shape=pattern.shape)


SETS = {
    "fit": (
        Recipe(kinds.elasticity, 12, seed=1),
        Recipe(kinds.multigrid, 5, seed=2),
        Recipe(kinds.saddle_point, 20, seed=3),
        Recipe(kinds.neighbours, 21, seed=4),
        Recipe(kinds.web, 15, seed=5),
        Recipe(kinds.circuit, 7, seed=6),
        Recipe(kinds.social, 5, seed=7),
        Recipe(kinds.scattered, 8, seed=8),
        Recipe(kinds.constraints, 6, seed=9),
    ),
    # Fixed before any timing. The fit set lacks the first kind and the last two.
    "report": (
        Recipe(kinds.tetrahedra, 8, seed=101),
        Recipe(kinds.elasticity, 10, seed=102),
        Recipe(kinds.multigrid, 7, seed=103),
        Recipe(kinds.saddle_point, 16, seed=104),
        Recipe(kinds.neighbours, 17, seed=105),
        Recipe(kinds.web, 12, seed=106),
        Recipe(kinds.circuit, 6, seed=107),
        Recipe(kinds.social, 6, seed=108),
        Recipe(kinds.citations, 9, seed=109),
        Recipe(kinds.roads, 28, seed=110),
    ),
}


def write(recipe: Recipe, folder: Path, scale: float) -> Path:
    path, partial_path = folder / f"{recipe.name}.npz", folder / f".{recipe.name}.partial"
    with partial_path.open("wb") as file:
        sp.save_npz(file, recipe.matrix(scale), compressed=False)
    return partial_path.replace(path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sparse.generate", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", choices=SETS, required=True)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the entries")
    options = parser.parse_args(arguments)
    if not 0 < options.scale <= 10:
        parser.error("--scale must be above 0 and at most 10")
    options.folder.mkdir(parents=True, exist_ok=True)
    recipes = SETS[options.set]
    with ProcessPoolExecutor(min(len(recipes), len(os.sched_getaffinity(0)))) as pool:
        for path in pool.map(partial(write, folder=options.folder, scale=options.scale), recipes):
            print(path, flush=True)


if __name__ == "__main__":
    main()
