"""`nom.train` and `nom train` on nom's own kernels."""

import subprocess
import sys

import numpy as np
import pytest

import nom
from nom import ops
from support.onnx_models import build, noise, saved
from support.training import MODELS, assert_same_training, data_for, loaded, model, random_weights, weights_of

SGD = {"optimizer": "sgd", "lr": 0.05, "batch_size": 4, "shuffle": False}


def outputs(module, x):
    return nom.evaluate(module, {"x": x})["y"]


def assert_takes_the_true_step(folder, text, weights, data, fixed=None, **options):
    """One step of SGD, against finite differences of the source itself with respect to exactly these weights."""
    folder.mkdir(exist_ok=True)

    def widened(values):
        arrays = {name: np.asarray(value) for name, value in (values | (fixed or {})).items()}
        wide = {name: array.astype(float) if array.dtype.kind == "f" else array for name, array in arrays.items()}
        return nom.load(saved(folder, build(text.replace("float[", "double["), **wide)))

    def loss(values):
        return np.mean((outputs(widened(values), data["x"]) - data["y"]) ** 2)

    stepped = {}
    for name, value in weights.items():
        nudges = np.eye(value.size).reshape(-1, *value.shape) * 1e-6
        slopes = [
            (loss(weights | {name: value + nudge}) - loss(weights | {name: value - nudge})) / 2e-6 for nudge in nudges
        ]
        stepped[name] = value - 0.05 * np.reshape(slopes, value.shape)
    source = nom.load(saved(folder, build(text, **weights, **(fixed or {}))))
    training = nom.train(source, data, loss="mse", **SGD, **options)
    assert training.losses == pytest.approx([loss(weights)], rel=1e-5)
    np.testing.assert_allclose(outputs(training.model, data["x"]), outputs(widened(stepped), data["x"]), atol=2e-5)
    return training


def test_a_transformer_with_a_tied_table_a_mask_and_fresh_norms(tmp_path):
    text = """(int64[N, 2] x) => (y) {
        tokens = Gather(table, x)
        placed = Add(tokens, positions)
        normed = LayerNormalization(placed, gain, offset)
        query = MatMul(normed, w)
        keys = Transpose <perm = [0, 2, 1]> (normed)
        raw = MatMul(query, keys)
        scaled = Mul(raw, half)
        masked = Add(scaled, mask)
        attention = Softmax(masked)
        mixed = MatMul(attention, placed)
        active = Tanh(mixed)
        back = Transpose(table)
        y = MatMul(active, back)
    }"""
    weights = random_weights(table=(4, 3), positions=(2, 3), w=(3, 3))
    weights |= {"gain": np.ones(3, np.float32), "offset": np.zeros(3, np.float32)}
    fixed = {"half": 0.5, "mask": np.float32([[0, -1e4], [0, 0]])}
    data = {"x": np.array([[0, 1], [3, 3], [2, 0], [1, -1]]), "y": noise(4, 2, 4)}
    assert len(assert_takes_the_true_step(tmp_path, text, weights, data, fixed).weights) == 5


def test_flatten_after_convolution_and_normalised_images(tmp_path):
    text = """(float[N, 2, 3, 3] x) => (y) {
        centred = Sub(x, mean)
        scaled = Mul(centred, inverse)
        a = Conv(scaled, w1)
        b = Relu(a)
        c = Flatten(b)
        y = Gemm(c, w2)
    }"""
    fixed = {"mean": noise(2, 1, 1), "inverse": noise(1, 2, 1, 1)}
    weights, data = random_weights(w1=(2, 2, 2, 2), w2=(8, 1)), {"x": noise(4, 2, 3, 3), "y": noise(4, 1)}
    training = assert_takes_the_true_step(tmp_path, text, weights, data, fixed)
    assert sorted(training.weights) == ["w1", "w2"]  # and no bias
    assert "'mean', 'inverse'" in training.notices[0]


def test_transposed_and_grouped_convolutions(tmp_path):
    text = """(float[N, 2, 2, 2] x) => (y) {
        a = Conv <group = 2> (x, w1)
        y = ConvTranspose <strides = [2, 2], pads = [1, 0, 0, 1], output_padding = [1, 0]> (a, w2, b)
    }"""
    weights = random_weights(w1=(2, 1, 1, 1), w2=(2, 1, 2, 3), b=(1,))
    assert_takes_the_true_step(tmp_path, text, weights, {"x": noise(4, 2, 2, 2), "y": noise(4, 1, 4, 4)})


def test_a_layer_used_twice_shares_weight_and_bias(tmp_path):
    text = "(float[N, 2] x) => (y) { a = Gemm(x, w, b) c = Tanh(a) y = Gemm(c, w, b) }"
    weights = {"w": noise(2, 2), "b": np.zeros(2, np.float32)}
    training = assert_takes_the_true_step(tmp_path, text, weights, {"x": noise(4, 2), "y": noise(4, 2, seed=1)})
    assert "trained as one: 'w', 'b'" in training.notices[0]


def test_a_fixed_constant_trains_when_asked(tmp_path):
    text = "(float[N, 2] x) => (y) { a = MatMul(x, w) y = Mul(a, t) }"
    weights = {"w": noise(2, 2), "t": np.array(2, np.float32)}
    assert_takes_the_true_step(tmp_path, text, weights, {"x": noise(4, 2), "y": noise(4, 2, seed=1)}, also_train=["t"])


@pytest.mark.parametrize("second", ["w2 = Identity(w1) b2 = Identity(b1)", "w2 = Identity(w1)"])
def test_equal_weights_that_an_exporter_stored_once_train_apart(tmp_path, second):
    text = """(float[N, 2] x) => (y) {{
        {} a = Gemm <transB = 1> (x, w1, b1) c = Tanh(a) y = Gemm <transB = 1> (c, w2, {})
    }}"""
    start, data = {"w1": noise(2, 2), "b1": np.zeros(2, np.float32)}, {"x": noise(4, 2), "y": noise(4, 2, seed=1)}
    apart = loaded(tmp_path, text.format("", "b2"), **start, w2=start["w1"], b2=start["b1"])
    merged = loaded(tmp_path, text.format(second, "b2" if "b2" in second else "b1"), **start)
    results = [outputs(nom.train(each, data, loss="mse", **SGD, epochs=2).model, data["x"]) for each in (apart, merged)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("name", MODELS)
def test_the_batch_size_and_last_operator_of_an_export_make_no_difference(tmp_path, name):
    plain = model(tmp_path, name)
    data = data_for(plain, 10, "cce")
    expected = nom.train(plain, data, loss="cce", **SGD)
    assert len(expected.losses) == 3
    for batch, last in [(1, "Softmax"), (3, "LogSoftmax"), (4, "Identity")]:
        source = model(tmp_path, name, batch, last)
        training = nom.train(source, data, loss="cce", **SGD, output=tmp_path / "out.circle")
        assert_same_training(expected, training, 1e-5)
        written = nom.load(tmp_path / "out.circle").main
        assert [(each.name, each.shape) for each in written.inputs] == [("x", source.main.inputs[0].shape)]
        logits = nom.Const(outputs(expected.model, data["x"][:batch]))
        [wanted] = nom.evaluate_operator(getattr(ops, last)(logits))
        np.testing.assert_allclose(outputs(written, data["x"][:batch]), wanted.value, atol=1e-5)


def test_a_fixed_batch_that_reshapes_hide(tmp_path):
    text = """(float[{}, 3, 2] x) => (y) {{
        a = Transpose <perm = [1, 0, 2]> (x)
        b = Reshape(a, rows)
        c = MatMul(b, w)
        d = Reshape(c, back)
        y = Transpose <perm = [1, 0, 2]> (d)
    }}"""
    data = {"x": noise(7, 3, 2), "y": noise(7, 3, 2, seed=1)}
    sources = [
        loaded(tmp_path, text.format(batch), w=noise(2, 2), rows=[rows, 2], back=[3, size, 2])
        for batch, rows, size in [("N", -1, -1), (1, 3, 1), (3, 9, 3)]
    ]
    open_batch, *fixed = [nom.train(source, data, loss="mse", **SGD) for source in sources]
    for training in fixed:
        assert_same_training(open_batch, training, 1e-5)


def test_a_short_last_batch_is_a_step_of_its_own(tmp_path):
    source = model(tmp_path, "mlp")
    data = data_for(source, 6)
    first = nom.train(source, {name: array[:4] for name, array in data.items()}, loss="mse", **SGD)
    second = nom.train(first.model, {name: array[4:] for name, array in data.items()}, loss="mse", **SGD)
    whole = nom.train(source, data, loss="mse", **SGD)
    assert whole.losses == first.losses + second.losses
    assert whole.epoch_losses == pytest.approx([np.average(whole.losses, weights=[4, 2])])


def test_shuffling_is_seeded(tmp_path):
    source = model(tmp_path, "mlp")
    runs = [nom.train(source, data_for(source, 16), loss="mse", batch_size=4, seed=seed).losses for seed in (0, 0, 1)]
    assert runs[0] == runs[1] != runs[2]


def test_targets_and_inputs_as_users_save_them(tmp_path):
    source = model(tmp_path, "mlp")
    x, y = data_for(source, 8, "cce").values()
    expected = nom.train(source, {"x": x, "y": y}, loss="cce", **SGD).losses
    for labels in (y[:, None], y.astype(float), y.astype(np.uint8), y.tolist(), np.eye(3)[y], np.eye(3, dtype=bool)[y]):
        data = {"y": labels, "x": np.asfortranarray(x.astype(">f8"))}
        assert nom.train(source, data, loss="cce", **SGD).losses == pytest.approx(expected)


def test_the_classes_of_an_nchw_output_are_its_channels(tmp_path):
    source = loaded(tmp_path, "(float[N, 2, 3, 3] x) => (y) { y = Conv(x, w) }", w=noise(3, 2, 1, 1))
    x, labels = noise(4, 2, 3, 3), np.random.default_rng(0).integers(3, size=(4, 3, 3))
    one_hot, logits = np.eye(3)[labels].transpose(0, 3, 1, 2), outputs(source, x)
    expected = -((logits - np.log(np.exp(logits).sum(1, keepdims=True))) * one_hot).sum(1).mean()
    for y in (labels, one_hot):
        assert nom.train(source, {"x": x, "y": y}, loss="cce").losses == pytest.approx([expected], rel=1e-5)


def test_several_inputs_and_outputs(tmp_path):
    text = "(float[N, 2] p, float[N, 3] q) => (y, z) { y = MatMul(p, v) a = MatMul(q, w) z = Add(a, y) }"
    source = loaded(tmp_path, text, v=noise(2, 2), w=noise(3, 2))
    data = data_for(source, 4)
    results = nom.evaluate(source, {name: data[name] for name in "pq"})
    expected = sum(np.mean((results[name] - data[name]) ** 2) for name in "yz")
    assert nom.train(source, data, loss="mse").losses == pytest.approx([expected], rel=1e-5)


@pytest.mark.parametrize("suffix", [".tflite", ".circle"])
def test_flatbuffer_sources(tmp_path, suffix):
    source = model(tmp_path, "cnn", 1, "Softmax")
    nom.save(nom.optimize(source, passes=()).result, path := tmp_path / f"model{suffix}")
    data = data_for(source, 8, "cce")
    expected = nom.train(source, data, loss="cce", **SGD).losses
    assert nom.train(path, data, loss="cce", **SGD).losses == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("choice", "trained"),
    [
        ({"train_last": 2}, "b3 b4 w3 w4"),
        ({"freeze": ["w?"]}, "b1 b2 b3 b4"),
        ({"freeze": ["c", "b4"]}, "b1 b3 w1 w3 w4"),
    ],
)
def test_freezing(tmp_path, choice, trained):
    source = model(tmp_path, "cnn")
    data = data_for(source, 4)
    training, whole = (nom.train(source, data, loss="mse", **SGD, **options) for options in (choice, {}))
    start = weights_of(nom.train(source, data, loss="mse", lr=0))
    assert sorted(training.weights) == trained.split()
    for constant in training.model.main.constants:
        expected = (weights_of(whole) if constant.name in training.weights else start)[constant.name]
        np.testing.assert_allclose(constant.value, expected, atol=1e-6)


X, LABELS = noise(4, 6), np.array([0, 1, 2, 0])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"x": X, "labels": LABELS}, {}, r"no array 'y': it has \['x', 'labels'\]"),
        ({"x": X[:3], "y": LABELS}, {}, "differ in its length"),
        ({"x": X[:0], "y": LABELS[:0]}, {}, "no samples"),
        ({"x": X[:, :5], "y": LABELS}, {}, r"needs the shape \[samples, 6\], not \[4, 5\]"),
        ({"x": X.astype(str), "y": LABELS}, {}, "must be numbers"),
        ({"x": X * [[1], [1], [np.nan], [1]], "y": LABELS}, {}, "NaN.*sample 2"),
        ({"x": X, "y": LABELS + 1}, {}, "from 0 to 2, but sample 2 of 'y' has 3"),
        ({"x": X, "y": LABELS + 0.5}, {}, "whole numbers"),
        ({"x": X, "y": np.ones((4, 3))}, {}, "one-hot"),
        ({"x": X, "y": LABELS}, {"loss": "mse"}, r"need the shape \[samples, 3\], not \[4\]"),
        ({"x": X, "y": LABELS}, {"loss": "hinge"}, "the loss is cce or mse"),
        ({"x": X, "y": LABELS}, {"lr": np.nan}, "learning rate"),
        ({"x": X, "y": LABELS}, {"batch_size": 0}, "batch size"),
        ({"x": X, "y": LABELS}, {"freeze": ["w9"]}, "no weight or layer 'w9'"),
        ({"x": X, "y": LABELS}, {"freeze": ["*"]}, "nothing to train"),
        ({"x": X, "y": LABELS}, {"output": "absent/out.circle"}, "cannot write"),
    ],
)
def test_bad_input(tmp_path, data, options, message):
    with pytest.raises(nom.ModelError, match=message):
        nom.train(model(tmp_path, "mlp"), data, **{"loss": "cce", **options}, on_step=pytest.fail)


def test_what_would_train_wrongly_is_refused(tmp_path):
    with pytest.raises(nom.UnsupportedError, match="Sigmoid"):
        nom.train(model(tmp_path, "mlp", last="Sigmoid"), {"x": X, "y": LABELS}, loss="cce")
    with pytest.raises(nom.UnsupportedError, match="no gradient for FLOOR"):
        nom.train(model(tmp_path, "mlp", last="Floor"), {"x": X, "y": LABELS}, loss="cce")
    single = loaded(tmp_path, "(float[N, 6] x) => (y) { y = MatMul(x, w) }", w=noise(6, 1))
    with pytest.raises(nom.ModelError, match="two classes"):
        nom.train(single, {"x": X, "y": LABELS % 2}, loss="cce")


def test_the_command(tmp_path):
    source = loaded(tmp_path, "(float[N, 6] x) => (y) { y = MatMul(x, w) }", w=noise(6, 2))
    np.savez(tmp_path / "data.npz", **(data := data_for(source, 10)))

    def run(rate):
        flags = f"--loss mse --optimizer sgd --lr {rate} --batch-size 4 --epochs 3 --no-shuffle -o out.circle"
        command = [sys.executable, "-m", "nom", "train", "model.onnx", "--data", "data.npz", *flags.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done, expected = run(0.05), nom.train(source, data, loss="mse", epochs=3, **SGD)
    assert f"epoch 3/3: loss {expected.epoch_losses[-1]:.6g}" in done.stdout
    written = (tmp_path / "out.circle").read_bytes()
    np.testing.assert_allclose(outputs(nom.load(tmp_path / "out.circle"), X), outputs(expected.model, X), atol=1e-6)

    failed = run(1e12)
    assert (failed.returncode, "Traceback" in failed.stderr) == (2, False)
    assert "the loss became NaN or infinite in epoch 1" in failed.stderr
    assert (tmp_path / "out.circle").read_bytes() == written
