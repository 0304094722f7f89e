"""Search for a faster model that keeps its quality, and offer it as a download."""

import time

from batchgauge.config.runners import is_torch, plain_runner
from batchgauge.protocol import Request
from batchgauge.report import Facts, File, Notice
from batchgauge_profiling.fixes import all_fixes, configured_recipe
from batchgauge_profiling.fixes.base import FileFix, Fix, RuntimeFix, Situation
from batchgauge_profiling.formats import FORMATS, stored_files
from batchgauge_profiling.search.code import recipe_code, script
from batchgauge_profiling.search.strategy import Search
from batchgauge_profiling.search.trials import Candidate, Trials
from batchgauge_profiling.search.verdict import NEEDS_ROWS
from batchgauge_profiling.search.workload import workload_points
from batchgauge_profiling.steps.base import Job, Step

_JOB_SHARE = 0.8


class FixesStep(Step):
    name = "fixes"
    weight = 2
    failure = "no_fix"

    def wanted(self, request: Request) -> bool:
        return request.config.try_fixes

    def run(self, job: Job) -> Facts:
        task, source = job.task, job.sources.source(job.sources.first)
        config, trial = task.config, source.trial
        base = configured_recipe(plain_runner(trial.file.format, job.runs[0].runner.device), config)
        rules = frozenset(finding.rule for finding in (job.audit.findings if job.audit else ()))
        situation = Situation(base, trial.abilities, tuple(trial.facts.dtypes), trial.frozen, rules)
        trials = Trials(source, base, workload_points(config, job.measured), job.dataset)
        seconds = min(config.fixes.max_time_s, _JOB_SHARE * task.seconds_left)
        search = Search(trials, situation, seconds, task.deadline, lambda s: _publish(job, s))
        search.run(_chosen(situation, config.fixes.only, config.fixes.skip))
        _publish(job, search)
        results = [candidate.result for candidate in search.candidates]
        if any((result.reason or "").startswith(NEEDS_ROWS) for result in results):
            job.recorder.warn(
                [
                    Notice(
                        code="fixes_need_rows",
                        message=f"A faster fix can't be recommended. {NEEDS_ROWS}",
                    )
                ]
            )
        if search.best() is None:
            message = "No fix was surely faster and close enough, so none is recommended."
            job.recorder.warn([Notice(code="no_fix", message=message)])
        return Facts(fixes=results)


def _chosen(situation: Situation, only: list[str] | None, skip: list[str] | None) -> list[Fix]:
    """A rewrite that is named brings the runtime that makes its file."""
    fixes = all_fixes(situation)
    wanted = [fix for fix in fixes if not only or fix.name in only]
    needed = {kind for fix in wanted if isinstance(fix, FileFix) for kind in fix.formats or ()}
    wanted += [fix for fix in fixes if isinstance(fix, RuntimeFix) and fix.runs_formats & needed]
    return [fix for fix in fixes if fix in wanted and fix.name not in (skip or ())]


def _publish(job: Job, search: Search) -> None:
    """The winners so far get their files now, so that a job that is cut short keeps them."""
    best, lossless = search.best(), search.best_lossless()
    sample = search.trials.source.trial.samples[0]
    file = search.trials.source.trial.file
    uploaded_as = None if is_torch(file.format) else f"model{FORMATS[file.format].suffix}"
    for candidate in search.candidates:
        result = candidate.result
        result.best, result.best_lossless = candidate is best, candidate is lossless
        if result.status != "measured":
            continue
        code = recipe_code(candidate.recipe, sample, uploaded_as)
        if result.best or result.best_lossless or (code is None and result.recommended):
            _offer(job, candidate, search.trials)
        result.code = code or (
            f"# Download {result.file} and {result.script}, which runs it." if result.file else ""
        )
    job.best_recipe = best.recipe if best else None
    job.recorder.advance((time.monotonic() - search.started) / search.seconds)
    job.recorder.publish(Facts(fixes=[candidate.result for candidate in search.candidates]))


def _offer(job: Job, candidate: Candidate, trials: Trials) -> None:
    result, variant = candidate.result, candidate.variant
    if result.file is None and variant is not None:
        files = stored_files(variant.file, job.task.scratch)
        result.file = job.recorder.offer_model(files, f"fixed-{result.name}", result.title)
        result.script, point = f"run-{result.name}.py", trials.points[0]
        sample = trials.source.trial.samples[point.sample]
        (job.recorder.outputs / result.script).write_text(
            script(variant, result.file, sample, point.batch_size)
        )
        job.recorder.offer(
            File(name=result.script, kind="model", description=f"Runs {result.file}")
        )
