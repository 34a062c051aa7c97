"""A short run of the fuzzer, and proof that it can tell a wrong answer."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz.compare import compare
from fuzz.generate import generate
from fuzz.program import Block, Program, Step, Value, run_block
from fuzz.shrink import shrink

# Infinity in a one-channel Conv, and NaN in a mask; an empty Resize, Softmax and Quantize.
# Infinity in a Conv of open channels; a view of one i64; a broadcast of nothing; a rounded zero.
# The remainder of a size that a Reshape has worked out.
RARE = "2000876,2006145,3004501,2005560,2010743,2018153,3004488,4000615,4005517,4012944,4017766,6002607"


@pytest.mark.parametrize(("seeds", "count"), [("0:100", 100), (RARE, len(RARE.split(",")))])
def test_random_models_are_right_on_both_targets(seeds, count):
    done = subprocess.run([sys.executable, Path(__file__).parent, "--seeds", seeds], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(f": {count} models: ") == 2


def test_one_wrong_element_is_noticed():
    verdicts = []
    for seed in range(40):
        program = generate(seed)
        want = run_block(program.main, program.feeds[0])
        if want[0].size and np.isfinite(want[0]).all():
            got = [want[0].copy(), *want[1:]]
            got[0].flat[0] = not got[0].flat[0] if got[0].dtype == bool else got[0].flat[0] + np.abs(got[0]).max() + 1
            verdicts.append(compare(program, program.feeds[0], got, want)[0])
    assert verdicts.count("WRONG") >= len(verdicts) - 1 >= 30


def chain(*kinds):
    values = [Value(f"v{place}", np.dtype("float32"), (1,)) for place in range(len(kinds) + 1)]
    steps = [Step(kind, [before], {}, [after]) for kind, before, after in zip(kinds, values, values[1:])]
    return Program(".onnx", Block(values[:1], steps, values[-1:]), [])


def test_only_a_step_that_rounding_can_move_is_excused():
    def verdict(program, x):
        return compare(program, [np.float32([x])], [np.float32([3])], [np.float32([4])])[0]

    assert verdict(chain("Sqrt", "Floor"), 16) == "ill-conditioned"
    assert verdict(chain("Sqrt", "Floor"), 17) == "WRONG"
    assert verdict(chain("Square", "Floor"), 2) == "WRONG"


def test_a_failure_is_shrunk_to_its_cause():
    def has_tanh(program):
        return any(step.kind == "Tanh" for step in program.main.steps)

    program = next(each for each in map(generate, range(999)) if has_tanh(each) and len(each.main.steps) > 5)
    small = shrink(program, has_tanh)
    assert ([step.kind for step in small.main.steps], len(small.feeds)) == (["Tanh"], 1)
