import pytest

from batchgauge.comparison import Fix, Quality
from batchgauge.config.runners import FIX_NAMES, RUNNERS
from batchgauge.errors import ModelError
from batchgauge.report import Point
from batchgauge.stats.paired import Interval
from batchgauge_profiling.fixes import all_fixes
from batchgauge_profiling.fixes.base import Recipe, Situation
from batchgauge_profiling.measure.pairs import Contest
from batchgauge_profiling.measure.rounds import BASELINE, CANDIDATE
from batchgauge_profiling.search.verdict import output_objection, record_speed, speed_objection
from batchgauge_profiling.steps.compare import judge_contest
from batchgauge_profiling.system.devices import Abilities

POINT = Point(model="torchscript", runner="TorchScriptCPU", sample=0, batch_size=1, status="ok")


def contest(**state):
    return Contest(variants=(None, None), samples=(None, None), batch_size=1, **state)


@pytest.mark.parametrize(
    ("side", "code", "verdict", "words"),
    [
        (CANDIDATE, "out_of_memory", "inconclusive", "do not fit in memory together"),
        (None, "model_failed", "inconclusive", "could not be loaded side by side"),
        (BASELINE, "model_crashed", "inconclusive", "The baseline does not run"),
        (CANDIDATE, "model_crashed", "fail", "The candidate failed"),
    ],
)
def test_a_failure_between_the_pairs(side, code, verdict, words):
    ended = contest(failure=(side, ModelError(code, "It broke.")), interval=Interval(0, -1, 1))
    judged = judge_contest(POINT, ended, 5)
    assert judged.verdict == verdict
    assert words in judged.reason


def fix_with(interval, error=0.0, quality=None):
    fix = Fix(name="fix", title="Fix", status="skipped", tolerance=1e-3, output_error=error)
    fix.quality = quality and Quality(
        metric="cosine", score=quality[1], low=quality[0], high=quality[1], rows=9
    )
    record_speed(fix, interval.change, interval)
    return fix


@pytest.mark.parametrize(
    ("interval", "words"),
    [
        (Interval(-50, -60, -40), None),
        (Interval(-10, -20, -1), "gains under 2%"),
        (Interval(10, 5, 20), "slower"),
    ],
)
def test_only_a_sure_gain_is_recommended(interval, words):
    fix = fix_with(interval)
    assert words in speed_objection(fix) if words else speed_objection(fix) is None
    assert fix.speedup == pytest.approx(1 / (1 + interval.change / 100))
    assert fix.speedup_low < fix.speedup < fix.speedup_high


@pytest.mark.parametrize(
    ("error", "quality", "lossy", "strict", "words"),
    [
        (1e-4, None, False, False, None),
        (1e-4, (0.5, 1), False, False, None),
        (1e-2, None, False, False, "is over 0.001"),
        (None, None, False, False, "no numbers"),
        (0, None, True, False, "Send a `dataset`"),
        (0, (0.5, 1), True, False, "must be at least 0.99"),
        (0.2, (0.995, 1), True, False, None),
        (0.2, (0.995, 1), True, True, "is over 0.001"),
        (1e-4, (0.5, 0.6), False, False, "must be at least 0.99"),
    ],
)
def test_a_lossy_fix_needs_its_quality_proven(error, quality, lossy, strict, words):
    objection = output_objection(
        fix_with(Interval(-50, -60, -40), error, quality), 0.99, lossy=lossy, strict=strict
    )
    assert words in objection if words else objection is None


def test_the_config_knows_every_fix():
    situation = Situation(Recipe(RUNNERS["TorchScriptCPU"]), Abilities(None, exact_int8=False))
    fixes = {fix.name: fix for fix in all_fixes(situation)}
    assert set(fixes) == set(FIX_NAMES)
    assert fixes["int8-dynamic"].reduce_range and fixes["int8-static"].reduce_range


def test_recipes_share_a_file_only_if_the_same_fixes_edit_it():
    situation = Situation(Recipe(RUNNERS["TorchScriptCUDA"]), Abilities("float16", tf32=True))
    files = {fix.name: fix.apply(situation.recipe).file_recipe for fix in all_fixes(situation)}
    assert {name for name, file in files.items() if file == situation.recipe} == {
        "tf32",
        "cuda-graph",
    }
    edited = [file for file in files.values() if file.fixes]
    assert len(set(edited)) == len(edited) == 12
