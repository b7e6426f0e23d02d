"""Each component type alone: derivatives by finite differences, masks and backward rules."""

import numpy as np
import pytest
from support import relative_error

from kaldi_py.nnet.components.base import Run, Step
from kaldi_py.nnet.components.convolution import Convolution
from kaldi_py.nnet.components.scalars import sigmoid32, tanh32
from kaldi_py.nnet.components.statistics import decay_batch_norm
from kaldi_py.nnet.components.winograd import Winograd
from kaldi_py.nnet.indexes import index
from kaldi_py.nnet.nnet3.config import Line
from kaldi_py.nnet.nnet3.network import seeded
from kaldi_py.nnet.nnet3.statistics import store_sums, sums_of
from kaldi_py.nnet.nnet3.types import TYPES, create_component, lower_component

CASES = [
    "FixedAffine input-dim=5 output-dim=3",
    "Affine input-dim=3 output-dim=5",
    "NaturalGradientAffine input-dim=5 output-dim=3",
    "Linear input-dim=5 output-dim=3",
    "Tdnn input-dim=4 output-dim=3 time-offsets=-1,2",
    "Tdnn input-dim=4 output-dim=3 time-offsets=0 use-bias=false",
    "TimeHeightConvolution num-filters-in=2 num-filters-out=3 height-in=5 height-out=3 "
    "height-subsample-out=2 height-offsets=-1,0,1 time-offsets=0,1 bias-stddev=1",
    "TimeHeightConvolution num-filters-in=16 num-filters-out=17 height-in=6 height-out=6 "
    "height-offsets=-1,0,1 time-offsets=0,1 bias-stddev=1",
    "FixedScale dim=4",
    "FixedBias dim=4",
    "PerElementScale dim=4 param-stddev=1",
    "NaturalGradientPerElementScale dim=4 param-stddev=1",
    "PerElementOffset dim=6 block-dim=3 param-stddev=1",
    "ScaleAndOffset dim=6 block-dim=3",
    "LstmNonlinearity cell-dim=6",
    "LstmNonlinearity cell-dim=6 use-dropout=true",
    "RectifiedLinear dim=5",
    "Sigmoid dim=5",
    "Tanh dim=5",
    "Softmax dim=5",
    "LogSoftmax dim=5",
    "Normalize dim=6 target-rms=0.5",
    "Normalize dim=12 block-dim=4 add-log-stddev=true target-rms=2",
    "BatchNorm dim=6 block-dim=3 target-rms=0.5",
    "ElementwiseProduct input-dim=6 output-dim=3",
    "ElementwiseProduct input-dim=8 output-dim=2",
    "SumBlock input-dim=6 output-dim=2 scale=0.5",
    "Permute column-map=2,0,3,1",
    "BackpropTruncation dim=4 scale=0.8",
    "StatisticsExtraction input-dim=3",
    "StatisticsPooling input-dim=7 left-context=1 right-context=1 output-stddevs=true "
    "num-log-count-features=2",
    "Dropout dim=5 dropout-proportion=0.3",
    "Dropout dim=5 dropout-proportion=0.3 dropout-per-frame=true",
    "DropoutMask output-dim=3 dropout-proportion=0.3",
    "GeneralDropout dim=6 block-dim=3 dropout-proportion=0.3 time-period=2",
    "GeneralDropout dim=6 specaugment-max-proportion=0.5 specaugment-max-regions=2",
    "SpecAugmentTimeMask dim=4 time-mask-max-frames=3",
]


def make(case):
    kind, options = case.split(maxsplit=1)
    line = Line.parse(f"component name=c type={kind}Component {options}", "test")
    record = create_component(line, seeded(1))
    return lower_component(record, "c").component, record


def step_for(frames, sequences=1, **run):
    indexes = index(np.arange(frames)[:, None], np.arange(sequences)).ravel()
    return Step(Run(**run), "c", indexes, None, True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def test_the_cases_cover_every_type():
    assert {f"{case.split()[0]}Component" for case in CASES} | {"NoOpComponent"} == set(TYPES)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_derivatives_match_finite_differences(case, training):
    component, _ = make(case)
    x, weights = normal(12, component.input_dim), normal(12, component.output_dim, seed=1)
    x += np.sign(x) * 0.05  # Keeps clear of the kink of a ReLU.
    direction = normal(*x.shape, seed=2)
    if "Pooling" in case:
        x[:, 0], x[:, 4:], direction[:, 0] = 3, x[:, 1:4] ** 2 + 2, 0
    if "use-dropout" in case:
        direction[:, -3:] = 0
    gradients = {}

    def update(parameter, inputs, derivs):
        gradients[parameter] = (derivs.T @ inputs).reshape(parameter.stored.shape)

    def slope(array, along):
        totals, kept = [], array.copy()
        for shift in 4e-3, -4e-3:
            array[...] = kept + shift * along
            y = component.propagate(x, step_for(4, 3, training=training))
            totals.append(np.sum(y * weights, dtype=float))
        array[...] = kept
        return pytest.approx((totals[0] - totals[1]) / 8e-3, rel=2e-3, abs=2e-3)

    step, before = step_for(4, 3, training=training, update=update), x.copy()
    x_deriv = component.backprop(x, component.propagate(x, step), weights.copy(), step)
    np.testing.assert_array_equal(x, before)
    assert np.sum(x_deriv * direction) == slope(x, direction)
    assert set(gradients) == {p for p in component.parameters() if p.learning}
    for parameter, gradient in gradients.items():
        along = normal(*gradient.shape, seed=3)
        assert np.sum(gradient * along) == slope(parameter.stored, along)


@pytest.mark.parametrize("case", CASES)
def test_a_linear_form_is_the_test_mode(case):
    component, _ = make(case)
    if form := component.linear_form():
        x = normal(6, component.input_dim)
        expected = (x if form.matrix is None else x @ form.matrix.T) * form.scale + form.shift
        np.testing.assert_allclose(component.propagate(x, step_for(6)), expected, atol=1e-5)
    else:
        assert not hasattr(component, "frozen")


@pytest.mark.parametrize(
    ("height", "outputs", "first"), [(8, 8, -1), (9, 7, 0), (12, 3, 2), (5, 7, -2)]
)
def test_winograds_convolution_is_the_plain_one(height, outputs, first):
    fast, _ = make(
        f"TimeHeightConvolution num-filters-in=16 num-filters-out=20 height-in={height} "
        f"height-out={outputs} height-offsets={first},{first + 1},{first + 2} time-offsets=-1,0,2 "
        "bias-stddev=1"
    )
    assert isinstance(fast, Winograd)
    plain = Convolution(fast.weights, fast.taps.stored, fast.channels, fast.input_dim)
    x, y_deriv = normal(700, fast.input_dim), normal(700, fast.output_dim, seed=1)

    def passes(component):
        results = []
        step = step_for(700, update=lambda _, inputs, derivs: results.append(derivs.T @ inputs))
        y = component.propagate(x, step)
        return y, component.backprop(x, y, y_deriv.copy(), step), *results

    patches = np.pad(x, ((0, 0), (0, 16))).reshape(700, -1, 16)[:, fast.taps.stored]
    patches = np.pad(patches.reshape(700 * outputs, -1), ((0, 0), (0, 1)), constant_values=1.0)
    y, x_deriv, gradient = passes(plain)
    assert relative_error(y.reshape(-1, 20), patches @ fast.weights.stored.T) < 1e-6
    assert relative_error(gradient, y_deriv.reshape(-1, 20).T @ patches.astype(float)) < 2e-6
    for actual, expected in zip(passes(fast), (y, x_deriv, gradient), strict=True):
        assert relative_error(actual, expected) < 3e-6


def test_tanh_and_sigmoid_are_exact_to_rounding():
    x = np.concatenate([np.linspace(-20, 20, 2001), [-np.inf, np.inf]]).astype(np.float32)
    np.testing.assert_allclose([tanh32(v) for v in x], np.tanh(x.astype(float)), atol=5e-7)
    np.testing.assert_allclose([sigmoid32(v) for v in x], 1 / (1 + np.exp(-x)), atol=5e-7)
    assert np.isnan(tanh32(np.float32(np.nan)))


def masks(case, frames, sequences):
    component, _ = make(case)
    ones = np.ones((frames * sequences, component.input_dim), np.float32)
    y = component.propagate(ones, step_for(frames, sequences, training=True))
    return y.reshape(frames, sequences, -1)


def test_plain_dropout_is_unscaled_in_training():
    y = masks("Dropout dim=50 dropout-proportion=0.3", 100, 4)
    assert set(np.unique(y)) == {0, 1} and y.mean() == pytest.approx(0.7, abs=0.02)
    for neighbours in (y[1:], y[:-1]), (y[:, 1:], y[:, :-1]), (y[..., 1:], y[..., :-1]):
        assert np.multiply(*neighbours).mean() == pytest.approx(0.49, abs=0.02)
    y = masks("Dropout dim=5 dropout-proportion=0.3 dropout-per-frame=true", 1000, 4)
    assert (y == y[..., :1]).all() and y.mean() == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize(("more", "least", "most"), [("", 0, 1.25), ("continuous=true", 0.6, 1.4)])
def test_general_dropout_shares_its_mask(more, least, most):
    case = f"GeneralDropout dim=40 block-dim=20 time-period=3 dropout-proportion=0.2 {more}"
    y = masks(case, 6, 200)
    assert (y[:3] == y[0]).all() and (y[3:] == y[3]).all() and (y[0] != y[3]).any()
    assert (y[..., :20] == y[..., 20:]).all()
    assert (y.min(), y.mean(), y.max()) == pytest.approx((least, 1, most), abs=0.02)


def test_the_input_and_forget_gates_are_never_both_dropped():
    y = masks("DropoutMask output-dim=3 dropout-proportion=0.4", 4000, 1)[:, 0]
    assert y[:, :2].any(axis=1).all()
    np.testing.assert_allclose(y.mean(axis=0), 0.6, atol=0.03)


@pytest.mark.parametrize("regions", [1, 3])
def test_frequency_masks_are_a_few_bands(regions):
    case = f"GeneralDropout dim=40 specaugment-max-proportion=0.5 specaugment-max-regions={regions}"
    y = masks(case, 2, 1000)
    assert (y[0] == y[1]).all()
    zeroed, bands = (y[0] == 0).sum(axis=1), (y[0] < np.roll(y[0], 1, axis=1)).sum(axis=1)
    assert set(zeroed) == set(range(21)) and bands.max() == regions


def test_time_masks_are_short_runs_of_whole_frames():
    y = masks("SpecAugmentTimeMask dim=3 zeroed-proportion=0.25 time-mask-max-frames=10", 500, 40)
    assert (y == y[..., :1]).all() and 1 - y.mean() == pytest.approx(5.5 / 21, abs=0.02)
    runs = {
        len(run) for n in range(40) for run in "".join(f"{v:.0f}" for v in y[:, n, 0]).split("1")
    }
    assert runs == set(range(11))


def test_truncation_clips_everywhere_and_zeroes_at_boundaries():
    case = "BackpropTruncation dim=4 clipping-threshold=6 zeroing-threshold=3 zeroing-interval=3"
    component, _ = make(case)
    for norm, inside, at_boundary in (2, 2, 2), (4, 4, 0), (8, 6, 0):
        step, deriv = step_for(3, 2, statistics={}), np.full((6, 4), norm / 2, np.float32)
        norms = np.linalg.norm(component.backprop(deriv, deriv, deriv, step), axis=1)
        np.testing.assert_allclose(norms, [at_boundary, inside, inside] * 2)
        sums = step.run.statistics["c"]
        assert (sums["clipped"], sums["zeroed"]) == (6 * (norm > 6), 2 * (norm > 3))


def test_no_op_can_scale_the_derivative_alone():
    component, _ = make("NoOp dim=2 backprop-scale=0.25")
    x, step = normal(3, 2), step_for(3)
    np.testing.assert_array_equal(component.propagate(x, step), x)
    np.testing.assert_array_equal(component.backprop(x, x, x.copy(), step), x / 4)


@pytest.mark.parametrize("kind", ["RectifiedLinear", "Sigmoid", "Tanh"])
def test_self_repair_pushes_only_stuck_units_back(kind):
    component, _ = make(f"{kind} dim=3 self-repair-scale=0.01")
    x, step = normal(50, 3) + np.float32([-20, 0, 20]), step_for(50, statistics={})
    y = component.propagate(x, step)
    pushes = [component.backprop(x, y, np.zeros_like(y), step).mean(axis=0) for _ in range(400)]
    np.testing.assert_allclose(np.mean(pushes, axis=0), [0.01, 0, -0.01], rtol=0.15)


def test_self_repair_of_an_lstm_pushes_a_saturated_gate_back():
    component, _ = make("LstmNonlinearity cell-dim=6 param-stddev=0 self-repair-scale=0.01")
    x, step = normal(50, 30) / 2, step_for(50, statistics={})
    x[:, 2] += 20
    y = component.propagate(x, step)
    for _ in range(2):
        push = component.backprop(x, y, np.zeros_like(y), step).mean(axis=0)
    np.testing.assert_allclose(push, -0.01 * (np.arange(30) == 2), atol=1e-6)


def test_batch_norm_in_test_mode_uses_the_decayed_statistics():
    component, record = make("BatchNorm dim=3 epsilon=1e-10")
    old, new, statistics = normal(40, 3) + 5, 3 * normal(40, 3, seed=1), {}
    for x in old, new:
        decay_batch_norm(statistics, 0.5)
        y = component.propagate(x, step_for(40, training=True, statistics=statistics))
        np.testing.assert_allclose(y, (x - x.mean(axis=0)) / x.std(axis=0), atol=1e-4)
    store_sums(record, statistics["c"])
    np.testing.assert_allclose(sums_of(record)["squares"], statistics["c"]["squares"], rtol=1e-6)
    seen = np.concatenate([old, new, new])
    y = lower_component(record, "c").component.propagate(new, step_for(40))
    np.testing.assert_allclose(y, (new - seen.mean(axis=0)) / seen.std(axis=0), atol=1e-4)
