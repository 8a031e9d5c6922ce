"""Every built-in measurement: its name, its meaning, where it applies, and its function.

Monitors, results, audit, studies, summaries, the dashboard and the docs' tables all read this list.
"""

import re

import numpy as np

from lightning_perceptra.metrics import dynamics, formulas
from lightning_perceptra.metrics.measurement import Cost, Measurement, Precondition
from lightning_perceptra.metrics.members import CONSTANT, MetricInputs
from lightning_perceptra.theory import norms
from lightning_perceptra.theory.losses import SQUARED

_DATA = Precondition("data", lambda m: m.context.x is not None)
_TARGETS = Precondition("targets", lambda m: "train" in m.context.samples)
_LINE = Precondition("one input", lambda m: m.context.dim == 1)
_SPACE = Precondition("several inputs", lambda m: m.context.dim > 1)
_SHALLOW = Precondition("one hidden layer", lambda m: m.context.depth == 1)
_FUNCTION = Precondition(
    "one input or one hidden layer", lambda m: 1 in (m.context.dim, m.context.depth)
)
_KINKED = Precondition("relu or leaky_relu", lambda m: m.context.activation.slope is not None)
_RELU = Precondition("relu", lambda m: m.context.activation.slope == 0)
_NO_SKIP = Precondition("no skip", lambda m: not m.context.skip)
_NORMED = (
    _FUNCTION,
    _KINKED,
    Precondition("relu or one hidden layer", lambda m: _RELU.holds(m) or _SHALLOW.holds(m)),
)
_CLASSES = Precondition("two classes", lambda m: m.context.has_classes)
_VAL = Precondition("a validation sample", lambda m: "val" in m.context.samples)
_TEST = Precondition("a test sample", lambda m: "test" in m.context.samples)
_NOISY = Precondition("a test sample with known noise", lambda m: "clean" in m.context.samples)
_SOLVED = Precondition("a built-in loss other than huber", lambda m: m.context.family.solves(1))
_DECAY = Precondition("a weight decay above 0", lambda m: m.decay > 0)
_COUPLED = Precondition(
    "the decay in the gradient, not decoupled", lambda m: (m.decay > 0) & ~m.decoupled
)
_FREE_LINE = Precondition(
    "one input and free biases, or else up to 16 members, an OptimumMonitor or an audit",
    lambda m: _LINE.holds(m) and m.context.biases == "free",
)
_TRAINED = Precondition("no frozen layer", lambda m: not m.context.frozen)
_BUMP = Precondition(
    "the radial bump in odd dimension, as a regression with hidden biases",
    lambda m: m.context.profile is not None,
)
_RUN = Precondition("a training run", lambda m: m.context.parameters is not None)
_START = Precondition(
    "the first weights, which a TangentKernelMonitor keeps if the run begins with it",
    lambda m: m.context.parameters is not None and m.context.parameters.start is not None,
)
_LAZY = (
    _START,
    Precondition("the squared loss", lambda m: m.context.loss == SQUARED),
    Precondition("no weight decay", lambda m: m.decay == 0),
    Precondition(
        f"up to {dynamics.MAX_KERNEL_POINTS:,} points",
        lambda m: len(m.context.x) <= dynamics.MAX_KERNEL_POINTS,
    ),
)
_GAP = _DATA, _TARGETS, _SHALLOW, _KINKED, _DECAY, _COUPLED, _SOLVED, _TRAINED
_MARGIN = _CLASSES, _SHALLOW, _KINKED

LOSS = (
    Measurement(
        "train_loss",
        "(1/n) Σ ℓ(f(x_i), y_i) on the whole training sample",
        lambda m: m.losses("train"),
        [_DATA, _TARGETS],
        headline=True,
        words="training loss",
        audited=True,
        always_reported=True,
        mixes_samples=True,
    ),
    Measurement(
        "objective",
        "`train_loss` + λ · the penalty",
        formulas.objective,
        [_DATA, _TARGETS],
        audited=True,
        mixes_samples=True,
    ),
    Measurement(
        "optimality_gap",
        "`objective` / its certified minimum at infinite width − 1. A narrow network may be unable "
        "to reach 0",
        formulas.optimality_gap,
        _GAP,
        headline=True,
        cost=Cost.SOLVER,
        audited=True,
    ),
)
VALIDATION = (
    Measurement(
        "val_loss",
        "The loss on the validation sample",
        lambda m: m.losses("val"),
        [_VAL],
        headline=True,
        words="validation loss",
        mixes_samples=True,
    ),
    Measurement(
        "val_error_rate",
        "The error rate on it",
        lambda m: m.errors("val")[0],
        [_VAL, _CLASSES],
        logarithmic=False,
        words="validation error rate",
    ),
)
TEST_LOSS = Measurement(
    "test_loss",
    "The loss on the test sample",
    lambda m: m.losses("test"),
    [_TEST],
    headline=True,
    always_reported=True,
    mixes_samples=True,
)
TESTS = (
    TEST_LOSS,
    Measurement(
        "test_error_rate",
        "The error rate on it",
        lambda m: m.errors("test")[0],
        [_TEST, _CLASSES],
        headline=True,
        logarithmic=False,
    ),
    Measurement(
        "clean_loss",
        "The loss on the test inputs, against the target without noise or flips",
        lambda m: m.losses("clean"),
        [_NOISY],
        words="loss against the clean target",
        mixes_samples=True,
    ),
    Measurement(
        "clean_error_rate",
        "The error rate against that target",
        lambda m: m.errors("clean")[0],
        [_NOISY, _CLASSES],
        headline=True,
        logarithmic=False,
        words="error rate against the clean target",
    ),
)
CLASSES = (
    Measurement(
        "error_rate",
        "The share of training points with y f(x) ≤ 0",
        lambda m: m.errors("train")[0],
        [_CLASSES],
        headline=True,
        logarithmic=False,
        words="training error rate",
        audited=True,
    ),
    Measurement(
        "margin",
        "min y_i f(x_i) / [f]. With penalised biases, the norm is Σ |a_j| |(w_j, b_j)|",
        formulas.margin,
        _MARGIN,
        headline=True,
        logarithmic=False,
        undefined="the norm is 0",
        higher_is_better=True,
        words="normalised margin",
        audited=True,
    ),
    Measurement(
        "margin_gap",
        "1 − `margin` / the certified best margin at infinite width. It is above 1 while a point "
        "is misclassified",
        formulas.margin_gap,
        _MARGIN,
        headline=True,
        undefined="the norm is 0",
        cost=Cost.SOLVER,
        words="gap to the best margin",
        audited=True,
    ),
)
STATIONARITY = Measurement(
    "stationarity",
    "In studies: Σ_u |θ_u·∇_u objective| / (λ|θ|²), over the hidden units u",
    formulas.stationarity,
    [_DECAY, _COUPLED],
)
WEIGHT_NORM = (
    Measurement(
        "weight_norm",
        "½ Σ_L |W_L|², without biases",
        lambda m: m.layer_norms.sum(-1),
        headline=True,
        cost=Cost.WEIGHTS_ON_DEVICE,
        audited=True,
        always_reported=True,
        mixes_samples=True,
    ),
    Measurement(
        "weight_norm_L",
        "Layer L's part of it, from 1",
        lambda m: {f"weight_norm_{k}": part for k, part in enumerate(m.layer_norms.T, start=1)},
        cost=Cost.WEIGHTS_ON_DEVICE,
        mixes_samples=True,
    ),
    Measurement(
        "dead_fraction",
        "The share of hidden units that are active on no training input",
        lambda m: m.dead_fractions,
        [_DATA, _RELU],
        logarithmic=False,
        words="share of dead neurons",
        cost=Cost.WEIGHTS_ON_DEVICE,
        audited=True,
        mixes_samples=True,
    ),
)
SEMINORM = (
    Measurement(
        "seminorm",
        "[f], exactly. It equals `path_norm` unless neurons share a hyperplane, as they do with "
        "zero biases in one dimension",
        formulas.seminorm,
        _NORMED,
        headline=True,
        cost=Cost.WEIGHTS,
        audited=True,
        always_reported=True,
        mixes_samples=True,
    ),
    Measurement(
        "excess",
        "[f] / (the least seminorm with f's own values on the data) − 1. Empty if f is constant "
        "there",
        formulas.excess_on_line,
        [*_NORMED, _DATA, _FREE_LINE],
        headline=True,
        undefined=CONSTANT,
        words="excess seminorm",
        cost=Cost.WEIGHTS,
        audited=True,
    ),
    Measurement(
        "ball_seminorm",
        "[f] without the kinks that miss the ball |x| ≤ max|x_i|",
        lambda m: formulas.seminorm(m, m.of_contexts(lambda context: context.reach)),
        [*_NORMED, _DATA],
        words="seminorm on the data's ball",
        cost=Cost.WEIGHTS,
        audited=True,
        mixes_samples=True,
    ),
    Measurement(
        "path_norm",
        "Σ |a_j| |w_j|. For a deep network, the sum over paths of absolute products",
        lambda m: m.networks.path_norm(),
        cost=Cost.WEIGHTS,
        audited=True,
        always_reported=True,
        mixes_samples=True,
    ),
    Measurement(
        "barron_norm",
        "Σ |a_j| (|w_j| + |b_j|), an upper bound on the Barron norm",
        lambda m: m.apply_to_shallow_form(norms.barron_norm),
        [_SHALLOW, _RELU, _NO_SKIP],
        words="Barron norm",
        cost=Cost.WEIGHTS,
        audited=True,
        mixes_samples=True,
    ),
    Measurement(
        "lipschitz_lower_bound",
        "The largest gradient on up to 64 training inputs, or in an audit on all. With one input, "
        "the exact constant",
        formulas.lipschitz_lower_bound,
        [
            _FUNCTION,
            _KINKED,
            Precondition("data or one input", lambda m: _LINE.holds(m) or _DATA.holds(m)),
        ],
        words="largest slope found",
        cost=Cost.WEIGHTS,
        audited=True,
        mixes_samples=True,
    ),
    Measurement(
        "nonconvexity",
        "∫ max(−f″, 0) over all of ℝ",
        lambda m: m.apply_to_shallow_form(norms.nonconvexity),
        [_LINE, _KINKED],
        cost=Cost.WEIGHTS,
        audited=True,
        mixes_samples=True,
    ),
)
_OTHER_EXCESS = _DATA, _SHALLOW, _KINKED
# Where it has no closed form, it costs a solve for each member. So only the results have it.
SOLVED_EXCESS = Measurement(
    "excess", "", formulas.excess, _OTHER_EXCESS, undefined=CONSTANT, cost=Cost.SOLVER
)
INTERVALS = (
    Measurement(
        "optimality_gap_END",
        "Bounds on `optimality_gap`",
        formulas.optimality_interval,
        _GAP,
        cost=Cost.SOLVER,
    ),
    Measurement(
        "excess_END",
        "Bounds on `excess`",
        formulas.excess_interval,
        _OTHER_EXCESS,
        cost=Cost.SOLVER,
    ),
    Measurement(
        "margin_gap_END",
        "Bounds on `margin_gap`",
        formulas.margin_interval,
        _MARGIN,
        cost=Cost.SOLVER,
    ),
)
SYMMETRY = (
    Measurement(
        "radial_std",
        "The root mean square of `radial_std_R` over the radii",
        lambda m: np.sqrt((m.radial_stds**2).mean(-1)),
        [_SPACE, _SHALLOW],
        headline=True,
        words="spread on spheres",
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "radial_std_R",
        "The standard deviation on the sphere of radius R, *estimated* on fixed directions",
        lambda m: formulas.by_radius("radial_std", m, m.radial_stds),
        [_SPACE, _SHALLOW],
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "radial_mean_R",
        "The mean on that sphere, in closed form",
        lambda m: formulas.by_radius("radial_mean", m, formulas.radial_means(m)),
        [_SPACE, _SHALLOW, _KINKED],
        logarithmic=False,
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "mirror_asymmetry",
        "The root mean square of f's odd part on the data, about their mirror point, or else 0",
        formulas.mirror_asymmetry,
        [_LINE],
        headline=True,
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "bump_error",
        "The largest distance of the radial mean from the exact bump, on 71 radii in the unit ball",
        lambda m: m.bump_fit.raw_error,
        [_BUMP, _SHALLOW, _KINKED],
        headline=True,
        words="distance from the exact bump",
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "bump_error_stretched",
        "The same from the bump f(r/ρ), with the best ρ",
        lambda m: m.bump_fit.stretched_error,
        [_BUMP, _SHALLOW, _KINKED],
        headline=True,
        words="distance from the stretched bump",
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "stretch",
        "That ρ",
        lambda m: m.bump_fit.stretch,
        [_BUMP, _SHALLOW, _KINKED],
        headline=True,
        logarithmic=False,
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "stretch_at_edge",
        "1 if ρ is at an end of its range, so that it is no fit",
        lambda m: m.bump_fit.on_edge.astype(np.float64),
        [_BUMP, _SHALLOW, _KINKED],
        logarithmic=False,
        cost=Cost.SYMMETRY,
    ),
    Measurement(
        "bump_error_outside",
        "The largest |radial mean| on 25 radii from 1 to the data's edge, where the bump is 0",
        formulas.bump_error_outside,
        [_BUMP, _SHALLOW, _KINKED],
        cost=Cost.SYMMETRY,
    ),
)
PIECES = Measurement(
    "pieces",
    "The number of affine pieces on ℝ. Empty past the piece limit",
    lambda m: m.each(lambda i: m.function(i).pieces),
    [_LINE, _KINKED],
    headline=True,
    words="number of pieces",
    cost=Cost.WEIGHTS,
    audited=True,
)
L1_ERROR = Measurement(
    "l1_error",
    "The exact ∫₀¹ |f − Tᵏ|",
    lambda m: m.each(lambda i: m.function(i).l1_distance(m.context.target, 0, 1)),  # type: ignore[arg-type]
    [_LINE, _KINKED, Precondition("sawtooth data", lambda m: m.context.target is not None)],
    headline=True,
    words="L¹ error",
    cost=Cost.WEIGHTS,
)

SHARPNESS = Measurement(
    "sharpness",
    "The largest eigenvalue of the Hessian of `train_loss`",
    dynamics.sharpness,
    [_RUN],
    headline=True,
    cost=Cost.DERIVATIVES,
)
TANGENT_KERNEL = (
    Measurement(
        "weight_distance",
        "|θ − θ₀| / |θ₀|",
        dynamics.weight_distance,
        [_START],
        headline=True,
        words="distance moved by the weights",
        cost=Cost.DERIVATIVES,
    ),
    Measurement(
        "kernel_distance",
        f"|K − K₀| / |K₀| in the Frobenius norm, on up to {dynamics.KERNEL_POINTS} training inputs",
        dynamics.kernel_distance,
        [_START],
        headline=True,
        words="distance moved by the tangent kernel",
        cost=Cost.DERIVATIVES,
    ),
    Measurement(
        "lazy_gap",
        "The root mean square of f − f_lazy over the standard deviation of f_lazy. It is on the "
        f"test inputs, or without any on {dynamics.KERNEL_POINTS} points between training inputs",
        dynamics.lazy_gap,
        _LAZY,
        headline=True,
        words="distance from the kernel's prediction",
        cost=Cost.DERIVATIVES,
    ),
    Measurement(
        "lazy_test_loss",
        "The `test_loss` of f_lazy",
        dynamics.lazy_test_loss,
        [*_LAZY, _TEST],
        words="test loss of the kernel's prediction",
        cost=Cost.DERIVATIVES,
    ),
)
NEURONS = Measurement(
    "effective_neurons",
    "(Σ |c_k|)² / Σ c_k², over the sizes c_k of the bundles of aligned, living neurons",
    dynamics.effective_neurons,
    [_DATA, _SHALLOW, _KINKED],
    headline=True,
    words="number of effective neurons",
    cost=Cost.WEIGHTS,
)

SECTIONS: dict[str, tuple[Measurement, ...]] = {
    "Loss": LOSS,
    "Held-out loss": (*VALIDATION, *TESTS),
    "Classes": CLASSES,
    "Seminorm": SEMINORM,
    "Weight norm": WEIGHT_NORM,
    "Symmetry": SYMMETRY,
    "Depth": (PIECES, L1_ERROR),
    "Sharpness": (SHARPNESS,),
    "Tangent kernel": TANGENT_KERNEL,
    "Neurons": (NEURONS,),
    "Intervals": INTERVALS,
    "Convergence": (STATIONARITY,),
}
CATALOGUE = {entry.name: entry for section in SECTIONS.values() for entry in section}
HEADLINES = tuple(name for name, entry in CATALOGUE.items() if entry.headline)
AUDITED = tuple(entry for entry in CATALOGUE.values() if entry.audited)


def in_place_of(entry: Measurement, members: MetricInputs) -> Measurement:
    """`entry`, or for a final or audited `excess` with no closed form, the one from the solver."""
    replaced = (
        entry.name == "excess"
        and entry.find_unmet_precondition(members)
        and not SOLVED_EXCESS.find_unmet_precondition(members)
    )
    return SOLVED_EXCESS if replaced and entry is CATALOGUE["excess"] else entry


def count_problems(members: MetricInputs, draws: int = 1) -> tuple[int, int]:
    """How many optima these members need: those that they share, and those for their `excess`."""
    decays = len(set(members.decay[(members.decay > 0) & ~members.decoupled].tolist()))
    shared = decays * (not CATALOGUE["optimality_gap"].find_unmet_precondition(members))
    shared += not CATALOGUE["margin_gap"].find_unmet_precondition(members)
    return shared * draws, len(members) * (not SOLVED_EXCESS.find_unmet_precondition(members))


def find(column: str) -> Measurement | None:
    """The entry behind a column, such as that of `weight_norm_L` for weight_norm_2."""
    stem = re.sub(r"_(\d[\d.e+-]*|low|high)$", "", column)
    names = [column] if stem == column else [f"{stem}_L", f"{stem}_R", f"{stem}_END"]
    return next((CATALOGUE[name] for name in names if name in CATALOGUE), None)
