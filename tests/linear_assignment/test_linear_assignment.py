from math import inf, nan

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching

import foveal
from support import FLOATS, refused, with_layout
from support.draws import LAYOUTS, seeded

pytestmark = pytest.mark.kernels


def pairs_and_total(cost, rows):
    (columns,) = (rows >= 0).nonzero(as_tuple=True)
    assert len(rows[columns].unique()) == len(columns)
    return len(columns), float(cost[rows[columns], columns].double().sum())


def by_scipy(cost):
    """A forbidden pair costs more than all the others together."""
    table = cost.double().numpy()
    is_allowed = table < inf
    chosen = linear_sum_assignment(np.where(is_allowed, table, 1e6))
    if table.size:
        assert is_allowed[chosen].sum() == (maximum_bipartite_matching(csr_matrix(is_allowed)) >= 0).sum()
    return int(is_allowed[chosen].sum()), pytest.approx(table[chosen][is_allowed[chosen]].sum(), abs=1e-9)


@pytest.mark.parametrize("kind", ["random", "tied", "forbidden"])
def test_the_total_is_scipys(kind):
    for draw in seeded(25):
        shape = 2, draw.choice([1, 2, 7, 20, 45, 150]), draw.choice([1, 3, 8, 19, 40])
        cost = torch.randint(-1, 3, shape).float() if kind == "tied" else torch.randn(shape)
        if kind == "forbidden":
            cost[torch.rand(shape) < draw.choice([0.3, 0.9, 1])] = draw.choice([inf, nan])
        cost = with_layout(cost.to(draw.choice(FLOATS)), draw.choice(LAYOUTS))
        counts = torch.randint(shape[2] + 1, (2,)) if draw.random() < 0.5 else None
        for index, (table, rows) in enumerate(zip(cost, foveal.linear_assignment(cost, counts), strict=True)):
            count = shape[2] if counts is None else counts[index]
            assert (rows[count:] == -1).all()
            assert pairs_and_total(table, rows) == by_scipy(table[:, :count])


@pytest.mark.parametrize("limit", [-2.5, -0.5, 0, 0.75, 1e30])
def test_a_limit_leaves_out_the_pairs_that_cost_more(limit):
    """SciPy gets a spare row for each column, at the limit."""
    for draw in seeded(12):
        cost = torch.randn(draw.choice([1, 7, 45]), draw.choice([1, 8, 40]), dtype=draw.choice(FLOATS))
        cost[torch.rand(cost.shape) < draw.choice([0, 0.5])] = draw.choice([inf, nan])
        rows, bound = foveal.linear_assignment(cost, cost_limit=limit), min(limit, 1e4)
        count, total = pairs_and_total(cost, rows)
        spares = torch.full((cost.size(1),) * 2, float(bound), dtype=torch.float64)
        assert total + bound * (cost.size(1) - count) == by_scipy(torch.cat([cost.double(), spares]))[1]
        assert (cost[rows, torch.arange(len(rows))][rows >= 0].double() <= limit).all()
    assert foveal.linear_assignment(torch.tensor([[1.0, 2], [-inf, 1]]), cost_limit=min(limit, 0)).tolist() == [1, -1]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integer_costs_are_exact(dtype):
    cost = torch.tensor([[3, 4], [4, 6]]) + min(torch.iinfo(dtype).max, 2**48) - 6
    assert foveal.linear_assignment(cost.to(dtype)).tolist() == [1, 0]


def test_ties_are_broken_alike_on_every_back_end():
    cost = (torch.arange(9 * 7).view(9, 7) ** 2 % 11 % 3).float()
    assert foveal.linear_assignment(torch.zeros(4, 3)).tolist() == [0, 1, 2]
    assert foveal.linear_assignment(cost).tolist() == [0, 1, 2, 5, 3, 4, 7]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_hostile_costs_give_a_valid_matching(dtype):
    most = torch.finfo(dtype).max
    values = torch.tensor([inf, -inf, nan, most, -most, torch.finfo(dtype).tiny, 0, 1], dtype=dtype)
    cost = values[torch.randint(len(values), (20, 9, 12))]
    for table, rows in zip(cost, foveal.linear_assignment(cost), strict=True):
        assert pairs_and_total(table, rows)[0] == by_scipy(table.where(~(table < inf), 0))[0]


def test_minus_infinity_is_preferred_to_any_number():
    assert foveal.linear_assignment(torch.tensor([[-inf, -5], [-5, 9.0]])).tolist() == [0, 1]


def test_padding_is_never_read():
    cost = torch.tensor([[1e-3, 3e-3, 3e38], [2e-3, 5e-3, nan]])
    assert foveal.linear_assignment(cost, torch.tensor(2)).tolist() == [1, 0, -1]


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_nothing_to_match(shape):
    assert torch.equal(foveal.linear_assignment(torch.ones(shape)), torch.full(shape[::2], -1))


def test_vmap():
    cost, counts = torch.rand(4, 3, 5, 6), torch.tensor([6, 2, 0, 5])
    expected = foveal.linear_assignment(cost.movedim(1, 0), counts.expand(3, 4))
    assert torch.equal(torch.vmap(foveal.linear_assignment, (1, None))(cost, counts), expected)
    assert torch.equal(torch.vmap(foveal.linear_assignment)(cost), foveal.linear_assignment(cost))


@pytest.mark.cpu_only
def test_bad_calls_are_refused():
    for arguments, words in [
        ((torch.ones(3),), ("cost", "(..., N, M)")),
        ((torch.ones(2, 2).bool(),), ("cost", "bool")),
        ((torch.ones(2, 2), None, nan), ("cost_limit", "nan")),
        ((torch.ones(3, 2, 2), torch.ones(2).long()), ("counts", "[3]")),
        ((torch.ones(1, 2, 2), torch.ones(1)), ("counts", "float32")),
        ((torch.ones(1, 2, 2), torch.tensor([3])), ("counts", "[0, 2]", "3")),
    ]:
        with refused("linear_assignment", *words):
            foveal.linear_assignment(*arguments)
