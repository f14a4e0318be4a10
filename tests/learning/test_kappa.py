"""Learning kappa, as a user calls it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize, signal, stats

import enkal as ek

MATRIX = np.random.default_rng(0).standard_normal((6, 8)) * 0.7 ** np.arange(8)
PRIOR = stats.norm(np.zeros(8))
BEST = 0.2


def linear(x):
    return x @ MATRIX.T


def bent(x):
    return linear(x) + 0.3 * np.sin(linear(x))


def examples(model, count, seed=0):
    rng = np.random.default_rng(seed)
    truths = rng.standard_normal((count, 8)) / np.sqrt(BEST)
    return truths, model(truths) + 0.5 * rng.standard_normal((count, 6))


def problem_of(model, **options):
    return ek.Problem(model, **{"prior": PRIOR, "data": np.zeros(6), "noise_sd": 0.5} | options)


def learn(model, *pairs, **options):
    return ek.learn_regularization(problem_of(model), *pairs, seed=0, **options)


def by_search(truths, data, loss=lambda errors: (errors**2).sum()):
    def risk(log):
        fits = [ek.tikhonov_solution(MATRIX, row, np.exp(log), noise_sd=0.5) for row in data]
        return loss(np.array(fits) - truths)

    return np.exp(optimize.minimize_scalar(risk, bounds=(-6, 3), options={"xatol": 1e-6}).x)


class Counted:
    def __init__(self, model, fails=lambda calls: False):
        self.model, self.fails, self.calls = model, fails, 0

    def __call__(self, x):
        self.calls += 1
        if self.fails(self.calls):
            raise RuntimeError("the solver crashed")
        return self.model(x)


@pytest.mark.parametrize("initial", [1e-4, 1, 1e4])
def test_offline_finds_the_least_mean_loss_with_no_runs_for_trial_weights(initial):
    truths, data = examples(linear, 30)
    model = Counted(linear)
    learned = learn(model, truths, data, initial=initial)
    assert learned.kappa == pytest.approx(by_search(truths, data), rel=1e-5)
    assert learned.runs == model.calls <= 4 + 8 + 30
    assert (learned.verdict.level, learned.linear, learned.on_bound) == ("verified", True, False)
    fit = ek.optimize(problem_of(linear, data=data[0]), regularization=learned.regularization, seed=0)
    np.testing.assert_allclose(
        fit.estimate, ek.tikhonov_solution(MATRIX, data[0], learned.kappa, noise_sd=0.5), atol=0.02
    )


@pytest.mark.parametrize(("error", "saved"), [(0, 8), (0.01, 0)])
def test_a_jacobian_saves_a_run_for_each_score_if_it_is_right(error, saved):
    truths, data = examples(linear, 30)
    problem = problem_of(
        lambda x: {"y": linear(x)},
        prior=stats.norm(np.ones(8), 2),
        data={"y": np.r_[np.nan, np.zeros(5)]},
        jacobian=lambda x: {"y": (1 + error) * MATRIX},
    )
    found = ek.learn_regularization(problem, truths, {"y": data}, seed=0)
    problem.jacobian = None
    probed = ek.learn_regularization(problem, truths, {"y": data}, seed=0)
    assert found.linear
    assert found.kappa == pytest.approx(probed.kappa, rel=1e-6)
    assert found.runs == probed.runs - saved


def test_pairs_may_lack_different_data_and_have_a_loss_of_their_own():
    truths, data = examples(linear, 24)
    data[np.random.default_rng(1).random(data.shape) < 0.25] = np.nan
    learned = learn(linear, zip(truths, data, strict=True), loss=lambda fit, truth: ((fit - truth) ** 4).sum())
    assert learned.kappa == pytest.approx(by_search(truths, data, lambda errors: (errors**4).sum()), rel=1e-4)


def test_a_loss_with_corners_converges():
    truths, data = examples(linear, 25)
    learned = learn(linear, truths, data, loss=lambda fit, truth: np.abs(fit - truth).sum())
    assert learned.verdict.level == "verified"
    assert abs(np.log(learned.kappa / by_search(truths, data, lambda e: np.abs(e).sum()))) < 0.3 * learned.log_sd


@pytest.mark.parametrize("method", [ek.Offline(), ek.Online()])
def test_the_interval_covers_as_often_as_it_says(method):
    problem = problem_of(linear, vectorized=True)
    results = [ek.learn_regularization(problem, *examples(linear, 100, k), method=method, seed=0) for k in range(50)]
    errors = np.array([np.log(each.kappa / BEST) / each.log_sd for each in results])
    lower, upper = stats.chi2(len(errors)).interval(0.999)
    assert lower < errors @ errors < upper
    assert not lower < (2 * errors) @ (2 * errors) < upper


@pytest.mark.parametrize("method", [ek.Offline(), ek.Online()])
def test_pairs_that_come_again_do_not_narrow_the_interval(method):
    pairs = list(zip(*examples(linear, 30), strict=True))
    once, repeated = learn(linear, pairs), learn(linear, pairs * 10, method=method)
    assert repeated.log_sd == pytest.approx(once.log_sd, rel=0.25)
    few = learn(linear, pairs[:3] * 10, method=method)
    assert few.verdict.level != "verified"
    assert "different truths" in few.summary()


def test_the_lower_of_two_minima_is_found_or_named():
    gains, rng = np.r_[np.full(8, 10), 0.01], np.random.default_rng(0)
    truths = rng.standard_normal((100, 9)) * np.r_[np.full(8, 0.1), 300]
    data = gains * truths + rng.standard_normal(truths.shape)
    problem = ek.Problem(lambda x: gains * x, prior=stats.norm(np.zeros(9)), data=data[0], noise_sd=1)

    def loss(fit, truth):
        return np.square((fit - truth) / np.r_[np.full(8, 0.1), 100]).sum(axis=-1)

    kappas = np.geomspace(1e-6, 1e6, 1000)
    risks = np.array([loss(gains * data / (gains**2 + kappa), truths).mean() for kappa in kappas])
    minima = kappas[signal.argrelmin(risks)]
    assert minima == pytest.approx([1e-5, 100], rel=0.5)
    assert risks.argmin() < 500
    offline, online = (
        ek.learn_regularization(problem, truths, data, method=method, loss=loss, seed=0)
        for method in (ek.Offline(), ek.Online())
    )
    assert offline.kappa == pytest.approx(minima[0], rel=0.02)
    assert offline.verdict.level == "verified"
    assert online.verdict.level != "verified"
    assert "another minimum" in online.summary()


def test_truths_that_the_prior_rules_out_are_reported():
    logs, data = examples(linear, 30)
    problem = problem_of(lambda x: linear(np.log(x)), prior=stats.lognorm(np.ones(8)))
    truths = np.exp(logs)
    truths[0, 0] = 0
    assert ek.learn_regularization(problem, truths, data, seed=0).verdict.level == "verified"
    assert ek.learn_regularization(problem, logs, data, seed=0).verdict.level == "unreliable"
    truths[7, 2] = -1
    verdict = ek.learn_regularization(problem, truths, data, seed=0).verdict
    assert verdict.level == "approximate"
    assert "1 pair, first that of pair 7" in verdict.reasons[0]


@pytest.mark.parametrize("prior", [stats.t(3, np.zeros(8)), stats.uniform(np.full(8, -9), 18)])
def test_truths_within_the_support_are_not_reported(prior):
    problem, (truths, data) = problem_of(linear, prior=prior), examples(linear, 2)
    assert "rule out" not in ek.learn_regularization(problem, truths, data, max_runs=4, seed=0).summary()


def test_a_store_gives_no_stale_answer_for_other_pairs_or_another_loss(tmp_path):
    learn(bent, *examples(bent, 2), store=tmp_path)
    for pairs, options in [(examples(bent, 2, 1), {}), (examples(bent, 2), {"loss": lambda a, b: max(abs(a - b))})]:
        assert learn(bent, *pairs, store=tmp_path, **options).kappa == learn(bent, *pairs, **options).kappa


def test_several_weights_are_learned_together_whatever_the_units():
    rng = np.random.default_rng(0)
    truths = rng.standard_normal((600, 8)) / np.sqrt(np.repeat([0.05, 0.5], 4))
    data = linear(truths) + 0.5 * rng.standard_normal((600, 6))

    def learned(unit, method):
        prior = {"a": stats.norm(np.zeros(4)), "b": stats.norm(np.zeros(4), unit)}
        problem = problem_of(lambda p: {"y": linear(np.r_[p["a"], p["b"] / unit])}, prior=prior, data={"y": data[0]})
        named = {"a": truths[:, :4], "b": unit * truths[:, 4:]}
        return ek.learn_regularization(problem, named, {"y": data}, initial={"a": 1, "b": 1}, method=method, seed=0)

    for method in (ek.Offline(), ek.Online()):
        found = learned(1, method)
        assert isinstance(found.regularization, ek.Penalty)
        assert found.regularization.weights == found.kappa
        for name, best in {"a": 0.05, "b": 0.5}.items():
            assert abs(np.log(found.kappa[name] / best)) < 3 * found.log_sd[name] < 0.8
    assert learned(1e6, ek.Online()).kappa == pytest.approx(found.kappa, rel=1e-6)


def test_the_sources_steps_are_taken_as_written():
    truths, data = examples(linear, 40)
    kappa, path = 1.0, []
    for k, (truth, row) in enumerate(zip(truths, data, strict=True), 1):
        fit = ek.tikhonov_solution(MATRIX, row, kappa, noise_sd=0.5)
        gradient = -2 * (fit - truth) @ np.linalg.solve(4 * MATRIX.T @ MATRIX + kappa * np.eye(8), fit)
        path.append(kappa := np.clip(kappa - min(0.2, 1 / abs(gradient)) / k**0.8 * gradient, 0.05, 10))
    method = ek.Online(step=0.2, power=0.8, clip=1, average=10)
    learned = learn(linear, truths, data, method=method, bounds=(0.05, 10))
    np.testing.assert_allclose(learned.path[1:], path[:-1], rtol=1e-8)
    assert learned.kappa == pytest.approx(np.mean(path[-10:]))


def test_steps_that_are_too_short_are_not_trusted():
    learned = learn(linear, *examples(linear, 100), method=ek.Online(step=1e-4), initial=3)
    assert learned.verdict.level == "unreliable"
    assert "not settled" in learned.verdict.reasons[0]


@pytest.mark.parametrize("method", [ek.Offline(), ek.Online()])
@pytest.mark.parametrize(("bounds", "side", "end"), [((1, 5), "lower", 1), ((1e-3, 0.02), "upper", 0.02)])
def test_a_kappa_on_its_bound_is_reported(method, bounds, side, end):
    learned = learn(linear, *examples(linear, 100), method=method, bounds=bounds, initial=np.mean(bounds))
    assert learned.on_bound
    assert learned.kappa == pytest.approx(end)
    assert learned.verdict.level == "approximate"
    assert f"ends on its {side} bound" in learned.summary()


def test_a_nonlinear_model_gets_the_kappa_that_suits_optimize():
    truths, data = examples(bent, 8)

    def risk(log):
        def fit(row):
            return optimize.least_squares(lambda x: np.r_[2 * (bent(x) - row), np.exp(log / 2) * x], np.zeros(8)).x

        return ((np.array([fit(row) for row in data]) - truths) ** 2).sum()

    best = optimize.minimize_scalar(risk, bounds=(-4, 1), options={"xatol": 1e-3}).x
    model = Counted(bent)
    learned = learn(model, truths, data, initial=0.3)
    assert abs(np.log(learned.kappa) - best) < 0.1 * learned.log_sd
    assert (learned.linear, learned.runs, learned.verdict.level) == (False, model.calls, "approximate")
    with pytest.raises(ek.InputError, match="not linear"):
        learn(bent, truths, data, gradient="implicit")


@pytest.mark.parametrize("method", [ek.Offline(), ek.Online()])
def test_a_model_that_is_linear_only_near_the_priors_median_is_found_out(method):
    def stiffening(x):
        return linear(x + 0.05 * np.maximum(np.abs(x) - 5, 0) ** 2)

    truths = 3 * examples(linear, 4)[0]
    assert learn(stiffening, truths / 20, stiffening(truths / 20) + 0.1, method=method).linear
    assert not learn(stiffening, truths, stiffening(truths) + 0.1, method=method, initial=0.03).linear


def test_a_rough_model_does_not_narrow_the_interval():
    def rough(x):
        return bent(x) + 0.005 * np.sin(1e6 * linear(x))

    pairs = examples(bent, 8)
    smooth, found = (
        ek.learn_regularization(problem_of(model, vectorized=True), *pairs, initial=0.3, seed=0)
        for model in (bent, rough)
    )
    assert abs(np.log(found.kappa / smooth.kappa)) < 0.5 * smooth.log_sd
    assert found.log_sd > 0.7 * smooth.log_sd


def test_chance_failures_are_survived_and_reported():
    truths, data = examples(bent, 5)
    clean = learn(bent, truths, data, method=ek.Online(), initial=BEST)
    model = Counted(bent, lambda calls: calls % 37 == 0)
    learned = learn(model, truths, data, method=ek.Online(), initial=BEST)
    assert learned.pairs == 5
    assert abs(np.log(learned.kappa / clean.kappa)) < 0.1 * clean.log_sd
    assert len(learned.failures) == model.calls // 37
    assert "the solver crashed" in " ".join(learned.verdict.reasons)
    assert learn(Counted(linear, lambda calls: calls % 5 == 0), *examples(linear, 5)).linear


def test_a_stopped_study_goes_on_from_its_store(tmp_path):
    made = []

    def study(working=np.inf, method=ek.Online(), **options):  # noqa: B008
        def model(x):
            made.append(len(x))
            return bent(x) * (1 if len(made) <= working else np.nan)

        made.clear()
        problem = problem_of(model, vectorized=True, version="1")
        return ek.learn_regularization(problem, *examples(bent, 9), method=method, initial=BEST, seed=0, **options)

    unbroken, short = study(), study(store=tmp_path, max_runs=200)
    assert short.runs == sum(made) <= 200
    assert short.verdict.level == "unreliable"
    with pytest.raises(ek.FailedRunsError, match="the same call goes on"):
        study(2, store=tmp_path)
    kept = short.runs + sum(made[:2])
    resumed = study(store=tmp_path)
    assert (resumed.kappa, resumed.runs, sum(made)) == (unbroken.kappa, unbroken.runs, unbroken.runs - kept)
    with pytest.raises(ek.InputError, match="other method"):
        study(method=None, store=tmp_path)


def test_workers_change_nothing():
    pairs = examples(bent, 2)
    with ThreadPoolExecutor(3) as pool:
        assert (
            learn(bent, *pairs, method=ek.Online(), workers=pool).kappa == learn(bent, *pairs, method=ek.Online()).kappa
        )


def test_an_endless_stream_ends_with_the_budget():
    stream = itertools.cycle(zip(*examples(linear, 30), strict=True))
    assert learn(linear, stream, method=ek.Online(), max_runs=4 + 8 + 50).pairs == 50


def test_the_result_plots_and_shows_names_as_text():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    problem = problem_of(lambda p: linear(p["<b>$"]), prior={"<b>$": PRIOR})
    truths, data = examples(linear, 30)
    learned = ek.learn_regularization(problem, [{"<b>$": each} for each in truths], data, initial={"<b>$": 1}, seed=0)
    figure = learned.plot()
    figure.canvas.draw()
    np.testing.assert_equal(figure.axes[0].lines[0].get_ydata(), learned.path["<b>$"])
    pyplot.close(figure)
    assert "&lt;b&gt;" in learned._repr_html_()


TRUTHS, DATA = examples(linear, 3)


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (([],), {}, "no pairs"),
        ((iter([]),), {"method": ek.Online()}, "no pairs"),
        ((TRUTHS[:0], DATA[:0]), {}, "no pairs"),
        ((TRUTHS, DATA[:2]), {}, r"data has shape \(2, 6\), but \(3, 6\)"),
        ((DATA, TRUTHS), {}, r"truths has shape \(3, 6\), but \(3, 8\)"),
        (
            ([(TRUTHS[0], DATA[0]), (TRUTHS[1], DATA[1, :5])],),
            {"method": ek.Online()},
            r"pair 1's data has shape \(5,\)",
        ),
        (((TRUTHS, DATA),), {}, "two arguments"),
        (([({"x": TRUTHS[0]}, DATA[0])],), {}, "a dict of .'x'., but the problem has one array"),
        ((TRUTHS * [[1], [np.nan], [1]], DATA), {}, "pair 1's truth holds NaN"),
        ((TRUTHS, DATA * [[1], [1], [np.nan]]), {}, "pair 2's data are all NaN"),
        ((5,), {}, "iterable of"),
        ((TRUTHS, DATA), {"bounds": (2, 3)}, "starts at 1"),
        ((TRUTHS, DATA), {"initial": 0}, "initial must be a positive"),
        ((TRUTHS, DATA), {"initial": {"x": 1}}, "weighs 'x'"),
        ((TRUTHS, DATA), {"method": ek.EKI()}, "ek.Offline"),
        ((TRUTHS, DATA), {"gradient": "exact"}, "gradient must be"),
    ],
)
def test_bad_input_is_named_before_any_run(pairs, options, message):
    model = Counted(linear)
    with pytest.raises(ek.InputError, match=message):
        learn(model, *pairs, **options)
    assert not model.calls


@pytest.mark.parametrize("settings", [{"step": 1, "power": 0.5}, {"clip": 1}, {"step": -1}, {"average": 0}])
def test_bad_steps_are_refused(settings):
    with pytest.raises(ek.InputError, match=list(settings)[-1]):
        ek.Online(**settings)


@pytest.mark.parametrize("terms", [None, {"steps": np.diff}])
def test_the_answer_is_saved_and_a_penaltys_own_terms_are_given_again(tmp_path, terms):
    initial = ek.Penalty({"prior": 1, "steps": 1}, terms) if terms else 1
    learned = learn(linear, *examples(linear, 20), initial=initial)
    learned.save(tmp_path / "learned")
    loaded = ek.load(tmp_path / "learned")
    assert (loaded.summary(), loaded.verdict, loaded.kappa) == (learned.summary(), learned.verdict, learned.kappa)
    np.testing.assert_equal((loaded.path, loaded.history), (learned.path, learned.history))
    assert ek.LearnedRegularization.load(tmp_path / "learned", terms).regularization == learned.regularization
    if terms:
        with pytest.raises(ek.InputError, match="'steps' must be given again"):
            ek.optimize(problem_of(linear), regularization=loaded.regularization)
