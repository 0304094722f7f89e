import pytest

from batchgauge.comparison import Fix
from batchgauge.config.runners import RUNNERS
from batchgauge.errors import ModelError
from batchgauge.report import Point
from batchgauge.stats.paired import Interval
from batchgauge_profiling.fixes import all_fixes
from batchgauge_profiling.fixes.base import Recipe, Situation
from batchgauge_profiling.measure.pairs import Contest
from batchgauge_profiling.measure.rounds import BASELINE, CANDIDATE
from batchgauge_profiling.steps.compare import judge_contest
from batchgauge_profiling.steps.try_fixes import assess, combine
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


@pytest.mark.parametrize(
    ("interval", "error", "reason"),
    [
        (Interval(-50, -60, -40), 1e-4, None),
        (Interval(-50, -60, -40), 1e-2, "Its output error, 0.01, is over 0.001."),
        (Interval(-50, -60, -40), None, "Its outputs hold no numbers to check."),
        (Interval(-10, -20, -1), 0, "It is not surely 2% faster."),
        (Interval(10, 5, 20), 0, "It is slower."),
    ],
)
def test_only_a_sure_and_faithful_fix_is_recommended(interval, error, reason):
    fix = Fix(name="freeze", title="Freeze", status="skipped", tolerance=1e-3)
    fix = assess(fix, contest(interval=interval, output_error=error))
    assert (fix.recommended, fix.reason) == (reason is None, reason)
    assert fix.speedup == pytest.approx(1 / (1 + interval.change / 100))
    assert fix.speedup_low < fix.speedup < fix.speedup_high


@pytest.mark.parametrize(
    ("winners", "used", "runner"),
    [
        ("freeze channels-last", "freeze channels-last", "TorchScriptCUDA"),
        ("tf32 cuda-graph torch-compile freeze", "cuda-graph tf32 freeze", "TorchScriptCUDAGraph"),
        ("torch-compile freeze channels-last", "torch-compile channels-last", "TorchCompileCUDA"),
        ("onnx-runtime freeze channels-last", "onnx-runtime", "OnnxCUDA"),
    ],
)
def test_the_best_fixes_are_combined_where_they_fit(winners, used, runner):
    situation = Situation(Recipe(RUNNERS["TorchScriptCUDA"]), Abilities("float16", tf32=True))
    fixes = {fix.name: fix for fix in all_fixes(situation)}
    chosen, recipe = combine([fixes[name] for name in winners.split()], situation)
    assert ({fix.name for fix in chosen}, recipe.runner.name) == (set(used.split()), runner)


def test_recipes_share_a_file_only_if_the_same_fixes_edit_it():
    situation = Situation(Recipe(RUNNERS["TorchScriptCUDA"]), Abilities("float16", tf32=True))
    files = {fix.name: fix.apply(situation.recipe).file_recipe for fix in all_fixes(situation)}
    assert {name for name, file in files.items() if file == situation.recipe} == {
        "tf32",
        "cuda-graph",
    }
    assert len(set(files.values())) == len(files) - 1
