"""Files that a release wrote must open, whole, in every later one. Add to `stored/`; never regenerate it."""

from pathlib import Path

import pytest

import nom


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda path: path.name)
def test_a_stored_file_opens_whole(path):
    module = nom.load(path)
    outputs = nom.evaluate(module, {"x": [[1, 1], [2, 0]], "negate": [True]})
    assert outputs["y"].tolist() == [[-3.5, 0], [-2.5, -6]]
    assert module.signatures == [nom.Signature("serve", 0, (("a", 0), ("b", 1)), (("c", 0),))]
    assert module.metadata == {"note": b"kept\0"}
    (dense,) = module.main.operators_of(nom.ops.FullyConnected)
    assert (dense.weight.name, set(dense.origin.sources)) == ("wéight", {"dense", "bias"})
