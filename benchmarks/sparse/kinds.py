"""Sparsity patterns of large, irregular matrices, numbered as their fields number them.

Each generator takes a rough number of entries and a random generator.
"""

import itertools
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import Delaunay, cKDTree

Indices = NDArray[np.int64]
_TILE_POINTS = 12_000
"""Qhull is too slow for a whole mesh, so one periodic tile is triangulated and repeated."""


def tetrahedra(entries: int, rng: Generator) -> sp.csr_array:
    """Linear elements on a Delaunay mesh, along a space-filling curve."""
    mesh, points = _delaunay_mesh(entries // 16, rng)
    return _renumbered(mesh, _morton_order(points))


def elasticity(entries: int, rng: Generator) -> sp.csr_array:
    """Such a mesh with three unknowns at each node, in reverse Cuthill-McKee order."""
    mesh, _ = _delaunay_mesh(entries // (9 * 16), rng)
    mesh = _renumbered(mesh, reverse_cuthill_mckee(mesh, symmetric_mode=True))
    return sp.csr_array(sp.kron(mesh, np.ones((3, 3), bool), format="bsr"))


def multigrid(entries: int, rng: Generator) -> sp.csr_array:
    """The first coarse level of smoothed aggregation on a 7-point stencil."""
    shape = _box(entries // 41 * 7, rng)
    nodes = np.indices(shape).reshape(3, -1).T
    roots = nodes[rng.random(len(nodes)) < 1 / 7]
    _, aggregate = cKDTree(roots + rng.uniform(-0.2, 0.2, roots.shape)).query(nodes)
    fine = _stencil(shape, corners=False)
    smoothed = fine @ _pattern(np.arange(len(nodes)), aggregate, len(nodes), len(roots))
    return sp.csr_array(smoothed.T) @ (fine @ smoothed)


def saddle_point(entries: int, rng: Generator) -> sp.csr_array:
    """[H Bᵀ; B 0] of a control problem: a 27-point H and a 7-point B."""
    shape = _box(entries // 40, rng)
    hessian, constraints = _stencil(shape, corners=True), _stencil(shape, corners=False)
    zero = sp.csr_array(hessian.shape, dtype=bool)
    return sp.csr_array(sp.bmat([[hessian, constraints], [constraints, zero]], format="csr"))


def neighbours(entries: int, rng: Generator) -> sp.csr_array:
    """Each point of a 3D cloud and its nearest, symmetric, in the order of a cell list."""
    count, nearest = entries // 10, 8
    points = rng.random((count, 3))
    cells = max(1, round((count / 32) ** (1 / 3)))
    points = points[np.argsort((points * cells).astype(int) @ [cells**2, cells, 1])]
    tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
    _, found = tree.query(points, nearest + 1, eps=0.5)
    return _symmetric(np.repeat(np.arange(count), nearest + 1), found.ravel(), count)


def web(entries: int, rng: Generator) -> sp.csr_array:
    """Pages in the order of their addresses. Most links stay near, and the rest go to hubs."""
    pages = entries // 8
    sources = np.repeat(np.arange(pages), _power_law(pages, 2.3, 2.55, 3000, rng).astype(int))
    near = sources + np.rint(rng.laplace(0, 40, len(sources))).astype(int)
    hubs = rng.permutation(pages)[_power_law(len(sources), 0.9, 1, pages, rng).astype(int) - 1]
    targets = np.where(rng.random(len(sources)) < 0.8, near % pages, hubs)
    return _pattern(sources, targets, pages, pages)


def circuit(entries: int, rng: Generator) -> sp.csr_array:
    """A ragged band, a few long wires, and supply rails that touch thousands of nodes."""
    nodes, rails = entries * 10 // 57, 8
    first = rng.integers(nodes, size=nodes * 5 // 2)
    reach = np.where(rng.random(len(first)) < 0.02, nodes, 24)
    second = (first + rng.integers(1, reach + 1)) % nodes
    taps = (rng.uniform(0.9, 2.0, rails) * entries**0.5).astype(int)
    rail = np.repeat(rng.integers(nodes, size=rails), taps)
    tapped = rng.integers(nodes, size=len(rail))
    diagonal = np.arange(nodes)
    return _symmetric(np.r_[first, rail, diagonal], np.r_[second, tapped, diagonal], nodes)


def social(entries: int, rng: Generator) -> sp.csr_array:
    """Friendships with power-law degrees, half of them within communities."""
    people = entries // 6
    weights = _power_law(people, 2.5, 2.4, entries**0.5, rng)
    ends = np.repeat(np.arange(people), rng.poisson(weights))
    first = rng.integers(len(ends), size=entries // 2)
    near = (first + rng.laplace(0, 1000, len(first)).astype(int)) % len(ends)
    second = np.where(rng.random(len(first)) < 0.5, near, rng.integers(len(ends), size=len(first)))
    return _symmetric(ends[first], ends[second], people)


def citations(entries: int, rng: Generator) -> sp.csr_array:
    """Papers by date. Each cites earlier ones, and prefers the recent and the famous."""
    papers = entries // 9
    citing = np.repeat(np.arange(papers), rng.lognormal(1.8, 0.9, papers).astype(int))
    fame = np.repeat(np.arange(papers), _power_law(papers, 2.2, 1, papers / 50, rng).astype(int))
    earlier = np.searchsorted(fame, np.arange(papers))[citing]
    cited = fame[(earlier * rng.beta(3, 1, len(citing))).astype(int)]
    return _pattern(citing, cited, papers, papers)


def scattered(entries: int, rng: Generator) -> sp.csr_array:
    """About eight columns in a row, anywhere."""
    size = entries // 8
    rows = np.repeat(np.arange(size), rng.poisson(8, size))
    return _pattern(rows, rng.integers(size, size=len(rows)), size, size)


def constraints(entries: int, rng: Generator) -> sp.csr_array:
    """A linear program's bounds and links, and a few dense budgets. Its product is A·Aᵀ."""
    variables, budgets = entries // 8, 18
    short = variables * 3 // 2
    rows = np.repeat(np.arange(short), rng.choice([1, 2, 3], short, p=[0.85, 0.1, 0.05]))
    columns = (rows * 2 // 3 + rng.integers(200, size=len(rows))) % variables
    dense = rng.random((budgets, variables)) < rng.uniform(0.1, 0.6, (budgets, 1))
    budget, variable = np.nonzero(dense)
    return _pattern(
        np.r_[rows, short + budget], np.r_[columns, variable], short + budgets, variables
    )


def roads(entries: int, rng: Generator) -> sp.csr_array:
    """A planar graph of degree about 2.4, numbered by district and loosely within one."""
    side = round((entries / 2.4) ** 0.5)
    y, x = np.divmod(np.arange(side * side), side)
    district = (y // 96 * side + x // 96) * 96.0**2
    place = district + np.clip(y % 96 * 96 + x % 96 + rng.normal(0, 200, len(x)), 0, 96**2 - 1)
    number = np.empty(len(x), np.int64)
    number[np.argsort(place)] = np.arange(len(x))
    east = np.flatnonzero((rng.random(len(x)) < 0.7) & (x < side - 1))
    south = np.flatnonzero((rng.random(len(x)) < 0.5) & (y < side - 1))
    return _symmetric(number[np.r_[east, south]], number[np.r_[east + 1, south + side]], len(x))


Kind = Callable[[int, Generator], sp.csr_array]


def _pattern(rows: Indices, columns: Indices, height: int, width: int) -> sp.csr_array:
    positions = rows.astype(np.int32), columns.astype(np.int32)
    return sp.csr_array((np.ones(len(rows), bool), positions), shape=(height, width))


def _symmetric(first: Indices, second: Indices, size: int) -> sp.csr_array:
    half = _pattern(first, second, size, size)
    return half + sp.csr_array(half.T)


def _renumbered(graph: sp.csr_array, order: Indices) -> sp.csr_array:
    return graph[order][:, order]


def _power_law(
    count: int, exponent: float, least: float, most: float, rng: Generator
) -> NDArray[np.float64]:
    tail = (least / most) ** (exponent - 1)
    return least * (1 + (tail - 1) * rng.random(count)) ** (-1 / (exponent - 1))


def _box(nodes: int, rng: Generator) -> tuple[int, ...]:
    sides = rng.uniform(0.8, 1.25, 3)
    return tuple(max(2, round(side)) for side in sides * (nodes / sides.prod()) ** (1 / 3))


def _stencil(shape: tuple[int, ...], corners: bool) -> sp.csr_array:
    x, y, z = (sp.diags([1, 1, 1], [-1, 0, 1], (n, n), "csr", np.int8) for n in shape)
    combine = sp.kron if corners else lambda outer, inner, form: sp.kronsum(inner, outer, form)
    return sp.csr_array(combine(x, combine(y, z, "csr"), "csr"), dtype=bool)


def _morton_order(points: NDArray[np.float64]) -> Indices:
    cells = (points / points.max() * 1023).astype(np.int64)
    code = sum((cells >> bit & 1) @ [4, 2, 1] << 3 * bit for bit in range(10))
    return np.argsort(code)


def _delaunay_mesh(nodes: int, rng: Generator) -> tuple[sp.csr_array, NDArray[np.float64]]:
    """The graph and the points of a ball that is cut from a periodic triangulation."""
    count = min(_TILE_POINTS, nodes)
    tile = rng.random((count, 3))
    shifts = np.array(list(itertools.product((0, -1, 1), repeat=3)))
    copies = (tile + shifts[:, None]).reshape(-1, 3)
    padded = np.flatnonzero(np.abs(copies - 0.5).max(axis=1) < 0.5 + 3 * count ** (-1 / 3))
    offsets, adjacent = Delaunay(copies[padded]).vertex_neighbor_vertices
    first = np.repeat(np.arange(count), np.diff(offsets[: count + 1]))
    shift, second = np.divmod(padded[adjacent[: offsets[count]]], count)

    radius = (nodes / count * 3 / (4 * np.pi)) ** (1 / 3)
    side = int(2 * radius) + 2
    origins = np.indices((side,) * 3).reshape(3, -1).T
    points = (tile + origins[:, None]).reshape(-1, 3)
    inside = np.linalg.norm(points - radius, axis=1) < radius
    starts = np.arange(len(origins))[:, None] * count
    rows = (starts + first).ravel()
    columns = (starts + (shifts @ [side**2, side, 1])[shift] * count + second).ravel() % len(points)
    kept = inside[rows] & inside[columns]
    number, diagonal = np.cumsum(inside) - 1, np.arange(inside.sum())
    rows, columns = np.r_[number[rows[kept]], diagonal], np.r_[number[columns[kept]], diagonal]
    return _symmetric(rows, columns, len(diagonal)), points[inside]
