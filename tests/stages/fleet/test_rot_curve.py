import msgspec
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.simulated_fleets import simulated_steps
from ctxrot_pipeline.config import Thresholds
from ctxrot_pipeline.stages.fleet import rot_curve
from ctxrot_pipeline.stages.fleet.intervals import t_quantile, wilson_interval
from ctxrot_pipeline.stages.fleet.rot_curve import compared_steps, curve_of
from tests.builders import call, worked


def curve(steps):
    return curve_of(compared_steps(steps, Thresholds()), Thresholds())


def test_hard_tasks_are_not_taken_for_rot_and_real_rot_is_found():
    assert [curve(simulated_steps(seed, 1)).verdict for seed in range(100)].count("rot") <= 5
    assert [curve(simulated_steps(seed, 2)).verdict for seed in range(20)].count("rot") >= 16


def test_a_curve_is_the_same_however_its_steps_are_divided(monkeypatch):
    def figures():
        found = curve(simulated_steps(0, 3))
        return pl.json_normalize(msgspec.to_builtins(found)).explode("points").unnest("points")

    whole = figures()
    monkeypatch.setattr(rot_curve, "_STEPS_AT_ONCE", 7)
    assert whole["from_tokens"].null_count() == 0
    assert_frame_equal(figures(), whole, rel_tol=1e-9, abs_tol=1e-12)


def test_giving_up_after_errors_is_not_taken_for_rot():
    verdicts = [curve(simulated_steps(seed, 1, gives_up_at=5)).verdict for seed in range(60)]
    assert verdicts.count("rot") <= 3


def test_few_sessions_or_no_growth_is_too_little_data_but_one_giant_is_not():
    assert curve(simulated_steps(0, 3, sessions=10)).verdict == "too_little_data"
    assert (
        curve(simulated_steps(0, 3).with_columns(context_tokens=500)).verdict == "too_little_data"
    )
    context = pl.col("context_tokens") * pl.when(session_key="s0").then(10_000).otherwise(1)
    assert curve(simulated_steps(0, 3).with_columns(context)).verdict == "rot"


def test_each_agent_has_its_own_verdict_onset_and_success_bands(run):
    def session(number, agent, fails_from):
        turns = [
            call("try", {"n": n}, f"r{n}", error=n >= fails_from and (n + number) % 3 > 0)
            for n in range(20)
        ]
        return worked(
            *turns, id=f"{agent}{number}", mode=agent, growth=1000 + number, success=number < 12
        )

    out = run(*(session(n, *agent) for n in range(24) for agent in (("rots", 14), ("steady", 0))))
    rots, steady = (group["curve"] for group in out.summary["rot_curve"]["groups"])
    assert (rots["verdict"], rots["from_tokens"], steady["verdict"]) == ("rot", 15_000, "none")
    assert [rots["points"][end]["rate"] for end in (0, -1)] == pytest.approx([0, 2 / 3], abs=0.02)
    assert [band["succeeded"] for band in rots["success"]] == [6, 6, 0, 0]
    assert out.markdown.count("association") >= 3


def test_intervals_agree_with_the_tables():
    tabled = {
        0.975: [12.706, 3.182, 2.228, 2.000, 1.960],
        0.99: [31.821, 4.541, 2.764, 2.390, 2.326],
        0.9975: [127.32, 7.453, 3.581, 2.915, 2.807],
    }
    for probability, expected in tabled.items():
        quantiles = [t_quantile(probability, freedom) for freedom in (1, 3, 10, 60, 10**6)]
        assert quantiles == pytest.approx(expected, rel=3e-4)
    assert wilson_interval(8, 10) == pytest.approx((0.490, 0.943), abs=0.001)
