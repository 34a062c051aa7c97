"""Size arithmetic, held against Python's on numbers."""

import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import nom
from nom import Size, TensorType, ops
from nom.ir import sizes

n, m = Size.symbol("n"), Size.symbol("m")
SEEDED = settings(max_examples=300, deadline=None, derandomize=True, database=None)
FUNCTIONS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul)),
    (sizes.minimum, min),
    (sizes.maximum, max),
]
DIVISIONS = [operator.floordiv, operator.mod]
leaves = st.sampled_from(["n", "m", "k"]) | st.integers(-4, 9)
trees = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from(FUNCTIONS), inner, inner)
        | st.tuples(st.sampled_from([(f, f) for f in DIVISIONS]), inner, st.sampled_from([2, 3, 4, 6, -2, "k"]))
    ),
    max_leaves=8,
)


def computed(tree, values, side):
    if isinstance(tree, tuple):
        return tree[0][side](computed(tree[1], values, side), computed(tree[2], values, side))
    return values.get(tree, tree)


@SEEDED
@given(trees, st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3), st.integers(2, 5)), min_size=6, max_size=6))
def test_arithmetic_bounds_and_text_agree_with_numbers(tree, points):
    size = computed(tree, {"n": n, "m": m, "k": Size.symbol("k", 2, 5)}, 0)
    low, high = sizes.bounds(size)
    for point in points:
        values = dict(zip("nmk", point))
        assert sizes.substitute(size, values) == (wanted := computed(tree, values, 1))
        assert low <= wanted <= high
    if isinstance(size, Size):
        graph = nom.Graph()
        graph.output(graph.input("x", TensorType("f32", [size])))
        assert nom.parse(str(graph)).inputs[0].shape == (size,)


@SEEDED
@given(trees, trees)
def test_arithmetic_on_the_size_of_an_axis_keeps_true_bounds(tree, other):
    symbols, values = {"n": n, "m": m, "k": Size.symbol("k", 2, 5)}, {"n": 23, "m": 2, "k": 3}
    size, value = computed(tree, symbols, 0) - n // 4, computed(tree, values, 1) - 23 // 4
    if isinstance(size, Size) and value >= 0:
        low, high = sizes.bounds(size.as_size() % 3 + size.as_size() * computed(other, symbols, 0))
        assert low <= value % 3 + value * computed(other, values, 1) <= high


def test_one_size_has_one_form():
    assert (n + 1) * (n - 1) + 1 == n * n
    assert ((n - 1) // 2 + 1 - 1) // 2 + 1 == (n + 3) // 4
    assert (6 * m * n + 2 * n) // (2 * n) == 3 * m + 1
    assert sizes.minimum(n, n + 1) == n
    assert sizes.maximum(n - sizes.minimum(n, 4), 0) == n - sizes.minimum(n, 4)
    assert [type(size) for size in (n - n, n * 0, (2 * n) % 2, Size.symbol("k", 0, 3) // 4)] == [int] * 4


def test_a_symbol_equals_its_name_and_a_fresh_one_nothing_else():
    assert TensorType.of("f32[batch,2*n,n*m,3]").shape == ("batch", "2*n", "m*n", 3)
    assert {"n": 1}[n] == 1
    assert Size.symbol("n+1") != n + 1
    first, second = TensorType.of("f32[?,?]").shape
    assert first != second
    assert pickle.loads(pickle.dumps(first)) == first


def test_zero_wins_a_broadcast():
    assert [sizes.broadcast(n, m).substitute({"n": a, "m": b}) for a, b in [(0, 1), (1, 5), (3, 3)]] == [0, 5, 3]
    assert sizes.broadcast(n, sizes.minimum(n, 512), 1) == n
    assert sizes.broadcast(n, sizes.minimum(n, 1)) != sizes.minimum(n, 1)


def test_a_size_that_would_grow_without_end_becomes_fresh():
    size = n + m
    for _ in range(40):
        size = size * size // 3 + n
    assert size.is_anonymous


bound = st.none() | st.integers(-5, 5)


@SEEDED
@given(bound, bound, st.sampled_from([1, 2, 3, -1, -2]))
def test_the_length_of_a_slice(start, stop, step):
    length = ops.slice_axis(nom.Graph().input("x", "f32[n]"), 0, start, stop, step).shape[0]
    assert [sizes.substitute(length, {"n": k}) for k in range(9)] == [len(range(k)[start:stop:step]) for k in range(9)]


def test_concat_and_pad_agree():
    graph = nom.parse("""graph(%cache: f32[past,4], %row: f32[1,4]) {
      return a=Concat([%cache, %row], 0), b=Pad(%cache, [[0, 1], [0, 0]]) }""")
    assert graph.outputs[0].shape == graph.outputs[1].shape == ("past+1", 4)


def test_shape_arithmetic_folds_at_any_depth():
    graph = nom.Graph()
    rows = ops.Gather(ops.Shape(graph.input("x", "f32[n,6]")), np.int64(0))
    for _ in range(3000):
        rows = rows + 1
    assert ops.Range(np.int64(2990), rows, np.int64(2)).shape == ((n + 11) // 2,)


def test_a_value_that_may_be_minus_one_is_no_size():
    graph = nom.parse("""graph(%x: f32[n], %v: f32[12]) {
      return y=DynamicReshape(%v, Concat([Sub(Shape(%x), 2), Shape(%x)], 0)) }""")
    assert graph.outputs[0].shape == (12 // n, n)
    assert nom.evaluate(graph, {"x": [0], "v": np.zeros(12)})["y"].shape == (12, 1)


def test_sizes_from_data_are_fresh_and_the_text_tells_them_apart():
    graph = nom.parse("""graph(%k: i32[], %j: i32[], %x: f32[b{1..8}]) {
      %r = Range(0, %k, 1)
      return a=Concat([%r, %r], 0), b=Range(0, %j, 1), c=Neg(%r) }""")
    for each in (graph, nom.parse(str(graph))):
        a, b, c = (tensor.shape[0] for tensor in each.outputs)
        assert a == 2 * c != 2 * b
        assert each.inputs[2].shape[0].bounds == (1, 8)
    with pytest.raises(nom.ModelError, match="has shape"):
        nom.evaluate(graph, {"k": 1, "j": 1, "x": np.zeros(9)})


def test_version_1_of_the_text_quotes_products():
    old, new = (nom.parse(f'nom {v} graph(%x: f32["2*a b"]) {{ return %x }}').inputs[0].shape[0] for v in (1, 2))
    assert (old, new) == (2 * Size.symbol("a b"), Size.symbol("2*a b"))


def test_a_size_that_a_body_or_an_unknown_operator_makes_is_not_shared():
    graph = nom.parse("""graph(%x: f32[4], %z: f32[4]) { return y=GenericOperator([%x], name="NonZero") : i64[?] }""")
    op = graph.operators[0]
    assert op.with_operands([graph.inputs[1]]).shape != op.shape
    body = nom.parse("graph(%k: i32[]) { return Range(0, %k, 1) }")
    first, second = (ops.If(np.True_, [np.int32(k)], body, body) for k in (1, 2))
    assert first.shape != second.shape
