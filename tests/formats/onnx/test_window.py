import pytest

from support.onnx_models import noise, single

SIZES = [{"n": 1, "h": 9, "w": 8}, {"n": 2, "h": 12, "w": 13}, {"n": 1, "h": 7, "w": 10}]


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("pads=[2,1], strides=[2], dilations=[2]", (6, 4, 3)),
        ('auto_pad="SAME_LOWER", strides=[2]', (6, 4, 2)),
        ('auto_pad="SAME_UPPER", strides=[2,3], group=2', (6, 2, 3, 2)),
        ("pads=[0,1,2,0], dilations=[2,1], group=4", (8, 1, 3, 3)),
        ("pads=[1,0,1,0,1,1], strides=[2,1,2], dilations=[2,1,1], group=2", (4, 2, 2, 3, 2)),
    ],
)
def test_convolution(check, attributes, weight):
    shape = ",".join(["2", "4", *["8", "7", "6"][: len(weight) - 2]])
    check(single(f"Conv<{attributes}>(x, w, b)", f"float[{shape}] x", w=noise(*weight), b=noise(weight[0])))


@pytest.mark.parametrize(
    ("attributes", "weight"),
    [
        ("strides=[3], pads=[2,1], output_padding=[2]", (4, 3, 5)),
        ("strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]", (4, 4, 3, 3)),
        ("strides=[2,3], dilations=[2,1], pads=[3,0,0,1], group=2", (4, 3, 3, 2)),
        ("strides=[4,4], group=4", (4, 1, 2, 2)),
        ('strides=[2,2], auto_pad="SAME_UPPER"', (4, 2, 3, 4)),
        ('strides=[2,2], auto_pad="SAME_LOWER"', (4, 2, 3, 3)),
        ("strides=[2,2], output_shape=[10,8]", (4, 2, 3, 3)),
        ("strides=[2,1,2], pads=[1,0,1,0,1,0], output_padding=[1,0,0]", (4, 2, 3, 2, 2)),
    ],
)
def test_transposed_convolution(check, attributes, weight):
    shape = ",".join(["2", "4", *["5", "4", "3"][: len(weight) - 2]])
    groups = int(attributes.partition("group=")[2] or 1)
    call = f"ConvTranspose<{attributes}>(x, w, b)"
    check(single(call, f"float[{shape}] x", w=noise(*weight), b=noise(weight[1] * groups)))


POOLS = [
    "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>",
    "MaxPool<kernel_shape=[2,2], strides=[3,2], pads=[1,1,1,1], ceil_mode=1>",
    "MaxPool<kernel_shape=[2,3], dilations=[3,2], pads=[1,0,0,1]>",
    'MaxPool<kernel_shape=[3,4], strides=[2,3], auto_pad="SAME_UPPER">',
    "AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>",
    "AveragePool<kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>",
    "AveragePool<kernel_shape=[2,2], dilations=[2,3], pads=[1,1,0,1]>",
    'AveragePool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER">',
    "LpPool<kernel_shape=[2,3], pads=[1,0,0,1], p=3>",
    "GlobalMaxPool",
    "GlobalAveragePool",
]


@pytest.mark.parametrize("pool", POOLS)
def test_pool(check, pool):
    check(single(f"{pool}(x)", "float[2,3,8,9] x", opset=19))


@pytest.mark.parametrize(
    "call",
    [
        *(f"{pool}(x)" for pool in POOLS),
        "Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)",
        'Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)',
        'Conv<auto_pad="SAME_UPPER", strides=[2,2], group=3>(x, depthwise)',
        "Conv<pads=[2,2,2,2], dilations=[2,2]>(x, w)",
        "ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w)",
        "LRN<size=3>(x)",
    ],
)
def test_one_file_takes_images_of_any_size(check, call):
    check(single(call, "float[n,3,h,w] x", opset=19, w=noise(3, 3, 3, 3), depthwise=noise(3, 1, 3, 3)), *SIZES)
