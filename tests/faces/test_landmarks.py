import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import minimum_filter

import dfm
from dfm.faces.landmarks import graph
from dfm.solvers.sparse import subproblems
from dfm.solvers.sparse.assignment import Assignment
from dfm.solvers.sparse.decomposition import Clique, Decomposition, Shape
from dfm.synthetic.heads import Head, Pose

NODES, LABELS = 5, 4
TREES = np.array([[[2, 0], [2, 1], [1, 3], [1, 4]], [[0, 1], [0, 3], [3, 4], [4, 2]]])
EVERY_LABELLING = np.array(list(product(range(LABELS), repeat=NODES)))


def small_problem(seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(0, 0.4, (2, 4, 2, 2)), rng.normal(0, 0.2, (6, 6))
    edges, clique = (root @ root.swapaxes(-1, -2) for root in roots)
    cliques = [Clique(np.array([4, 0, 2]), rng.normal(size=(3, 2)), clique)]
    shape = Shape(TREES, rng.normal(size=(2, 4, 2)), edges, cliques, np.array([[3, 1, 0]]), 0.7)
    return shape, rng.uniform(0, 9, (NODES, LABELS)), rng.normal(0, 3, (NODES, LABELS, 2))


def plain_terms(shape, points, labels):
    """Of each tree, the clique and the line."""
    at = points[range(NODES), labels]
    trees = [
        sum(
            (at[b] - at[a] - m) @ p @ (at[b] - at[a] - m)
            for (a, b), m, p in zip(*tree, strict=True)
        )
        for tree in zip(shape.trees, shape.means, shape.precisions, strict=True)
    ]
    nodes, mean, precision = shape.cliques[0]
    off, (first, middle, last) = (at[nodes] - mean).ravel(), at[shape.lines[0]]
    area = np.linalg.det([last - first, middle - first])
    return *trees, off @ precision @ off, 0.7 * area**2 / max(1, ((last - first) ** 2).sum())


@pytest.mark.parametrize("seed", range(8))
def test_slaves_and_master_against_exhaustive_search(seed):
    shape, unary, points = small_problem(seed)
    terms = np.array([plain_terms(shape, points, labels) for labels in EVERY_LABELLING])
    own, labels = unary[range(NODES), EVERY_LABELLING], np.zeros(NODES, np.intp)

    def chosen():
        return np.ravel_multi_index(labels, [LABELS] * NODES)

    costs = np.empty((4, LABELS, LABELS))
    subproblems.fill_pair_costs(points, TREES[0], shape.means[0], shape.precisions[0], costs)
    found = subproblems.solve_tree(TREES[0], costs, unary.copy(), np.empty(LABELS), labels)
    tree = own.sum(axis=1) + terms[:, 0]
    assert [found, tree[chosen()]] == pytest.approx([tree.min()] * 2)

    found = subproblems.solve_line(shape.lines[0], 0.7, points, unary, labels)
    line = own[:, shape.lines[0]].sum(axis=1) + terms[:, 3]
    assert [found, line[chosen()]] == pytest.approx([line.min()] * 2)

    found = subproblems.solve_clique(*shape.cliques[0], points, unary, labels)
    clique = own[:, shape.cliques[0].nodes].sum(axis=1) + terms[:, 2]
    one_change = (labels != EVERY_LABELLING).sum(axis=1) <= 1
    assert [found, clique[chosen()]] == pytest.approx([clique[one_change].min()] * 2)

    rng = np.random.default_rng(0)
    places = np.array([rng.permutation(NODES + 1)[:LABELS] for _ in range(NODES)])
    is_unique = (np.diff(np.sort(places[range(NODES), EVERY_LABELLING]), axis=1) > 0).all(axis=1)
    labels = Assignment(places).solve(unary)
    assert is_unique[chosen()]
    assert own[chosen()].sum() == pytest.approx(own[is_unique].sum(axis=1).min())

    problem = Decomposition(shape, unary, places)
    whole = np.where(is_unique, own.sum(axis=1) + terms.sum(axis=1), np.inf)
    problem.solve(1.2 * points, 5)  # as before the global transform is refined
    labels = problem.solve(points, 40)
    seen = np.ravel_multi_index(problem.seen.T, [LABELS] * NODES)
    assert whole[chosen()] == whole[seen].min() <= 1.05 * whole.min()


def test_the_graph_has_the_thesiss_counts_and_two_disjoint_spanning_trees():
    assert sorted(map(graph.PARTS.count, set(graph.PARTS))) == [9, 9, 10, 12, 12, 12, 28]
    assert len({frozenset(edge) for edge in graph.TREES.reshape(-1, 2).tolist()}) == 2 * 91
    for parents, children in graph.TREES.swapaxes(1, 2).tolist():
        assert sorted([parents[0], *children]) == list(range(92))
        assert all(parent in [parents[0], *children[:n]] for n, parent in enumerate(parents))
    assert subproblems.bends(*graph.POINTS[graph.LINES].transpose(1, 2, 0)).max() < 0.01


@pytest.fixture(scope="module")
def model(heads):
    return dfm.landmarks(heads)


def test_points_follow_a_new_head_as_it_turns(model):
    front, turned = (Head(50).render(Pose(yaw, 5 * bool(yaw))) for yaw in (0, 25))
    start, end = (model.locate(v.pixels, v.box).query("name != ''") for v in (front, turned))
    x, y = start[["x", "y"]].to_numpy().round().astype(int).T
    assert not model.locate(turned.pixels, turned.box).duplicated(["x", "y"]).any()
    darkest_near = minimum_filter(front.pixels, 3)
    assert darkest_near[y[:2], x[:2]].max() < np.median(front.pixels[70:90, 40:88]) / 2  # pupils
    moved = end[["y", "x"]].to_numpy() - start[["y", "x"]].to_numpy()
    truth = front.field_to(turned)[y, x]
    assert np.linalg.norm(moved - truth) < 0.2 * np.linalg.norm(truth)


def test_the_command_saves_locates_and_draws(model, manifest, call, tmp_path):
    saved, image = tmp_path / "model.npz", manifest.with_name("=1.png")
    model.save(saved)
    manifest.with_name("0000-1.png").rename(image)
    manifest.write_text("path,subject,role\n=1.png,a,gallery\nabsent.png,a,probe")
    status, output, errors = call("landmarks", saved, manifest, "--draw", tmp_path / "drawn")
    table = pd.read_csv(io.StringIO(output))
    assert status == 3 and "absent.png" in errors and set(table.path) == {"'=1.png"}
    np.testing.assert_allclose(table[["x", "y"]], model.locate(image)[["x", "y"]], atol=0.01)
    assert len(list((tmp_path / "drawn").glob("*.png"))) == 1
    assert "at least 4" in call("landmarks", manifest, image)[2]
    saved.write_bytes(saved.read_bytes()[:500])
    assert "cannot read" in call("landmarks", saved, image)[2]


def test_a_sweep_stores_landmarks_and_starts_from_them(sweep, model, manifest):
    settings = {"init": "landmarks", "frontalise": False, "warp_range": 20}
    ds = sweep(solver="rgt", settings=settings, where={"yaw": 35}, fields="none")
    assert ds.dfm.rank1() == 1
    row = pd.read_csv(manifest, index_col="path").loc["0002-3.png"]
    expected = model.locate(manifest.with_name(row.name), tuple(row[["x", "y", "w", "h"]]))
    stored = ds.dfm.prepared(probe=row.name)["landmarks"]
    np.testing.assert_allclose(stored, expected[["x", "y"]], atol=1e-3)
