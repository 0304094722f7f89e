"""Plan how to serve the model: measure, simulate, prove under load, and write it for Triton."""

import shutil
import time
from dataclasses import replace

from batchgauge.config.resolve import Run, check_weights
from batchgauge.config.schema import ServingOptions
from batchgauge.errors import BatchgaugeError, InputError, ModelError
from batchgauge.protocol import Request
from batchgauge.report import Facts, File, Notice
from batchgauge.serving import TRITON_REPOSITORY, ServingPlan
from batchgauge_profiling.fixes import configured_recipe
from batchgauge_profiling.inputs.plan import shape_text
from batchgauge_profiling.serving.answer import summarise
from batchgauge_profiling.serving.costs import Call
from batchgauge_profiling.serving.dataset_shapes import dataset_shapes
from batchgauge_profiling.serving.instances import Instance, Pool, Served
from batchgauge_profiling.serving.load import Load
from batchgauge_profiling.serving.proof import Proof, prove, rounded
from batchgauge_profiling.serving.search import Goal, search
from batchgauge_profiling.serving.simulator import Setting
from batchgauge_profiling.serving.survey import LARGEST_BATCH, Survey
from batchgauge_profiling.serving.traffic import Mix, Traffic
from batchgauge_profiling.serving.triton.config import Endpoint
from batchgauge_profiling.serving.triton.repository import write_repository
from batchgauge_profiling.serving.workload import request_mix
from batchgauge_profiling.steps.base import Job, Step
from batchgauge_profiling.system.forks import TIMEOUT, in_fork, time_limit

_SURVEY_SHARE, _SEARCH_SHARE, _PROOF_SHARE = 0.3, 0.4, 0.95
"""How much of the step's time may have passed when each part ends."""
_JOB_SHARE = 0.9
_WARMUP_SHARE = 0.01
_LARGE_OUTPUT_ERROR = 0.05


class ServingStep(Step):
    name = "serving"
    failure = "serving_failed"

    def wanted(self, request: Request) -> bool:
        return request.config.serving is not None

    def run(self, job: Job) -> Facts:
        options = job.task.config.serving
        assert options is not None
        planner = _Planner(job, options)
        try:
            with time_limit(planner.seconds):
                planner.search()
                planner.prove()
        except BatchgaugeError as error:
            if error.code != TIMEOUT:
                raise
            hint = "Raise `serving.max_time_s`, and `timeout_s` with it."
            raise ModelError(TIMEOUT, error.message, hint) from error
        finally:
            planner.pool.close()
        planner.offer_repository()
        return Facts(serving=job.facts.serving)


class _Planner:
    setting: Setting
    endpoint: Endpoint
    settings_searched: int

    def __init__(self, job: Job, options: ServingOptions) -> None:
        self.job, self.options, self.started = job, options, time.monotonic()
        self.seconds = min(options.max_time_s, _JOB_SHARE * job.task.seconds_left)
        self.served, mix = _what_to_serve(job, options)
        self.goal = Goal(options.max_p99_latency_ms / 1000, mix, job.task.config.seed)
        self.pool = Pool(job.task, self.served)
        self.obstacle = _batching_obstacle(self.served)
        self.notes: list[str] = []

    @property
    def plan(self) -> ServingPlan:
        batcher = self.setting.batcher
        return ServingPlan(
            runner=self.served.variant.recipe.runner.name,
            fix=next((fix.name for fix in self.job.facts.fixes if fix.best), None),
            max_batch_size=0 if self.obstacle else batcher.max_batch_size,
            max_queue_delay_ms=round(1000 * batcher.max_delay_s, 3),
            instances=self.setting.instances,
            threads=self.setting.costs.threads,
        )

    def search(self) -> None:
        """Publishes the simulated answer, which stands if the job ends during the proof."""
        largest = 1 if self.obstacle else _largest_batch(self.job)
        survey = Survey(self.pool, self.goal, largest, self._after(_SURVEY_SHARE))
        measured = list(survey.run(self.job.facts.environment.threads or 1))
        self.job.recorder.advance(_SURVEY_SHARE)
        choice = search(measured, self.goal, self._after(_SEARCH_SHARE))
        assert survey.endpoint is not None
        self.setting, self.endpoint = choice.setting, survey.endpoint
        self.settings_searched = choice.settings
        if not self.obstacle and not self.endpoint.outputs_have_rows:
            self.obstacle = "the first axis of an output is not the batch"
        self.notes += survey.notes
        if len(self.goal.mix.shares) > 1:
            self.notes.append(_describe_mix(self.served, self.goal.mix))
        if self.obstacle:
            self.notes.append(f"Requests are not batched, since {self.obstacle}.")
        self._publish(self._unproven(choice.rate, "No run under load has ended."))

    def prove(self) -> None:
        pool, queue = self.pool, self.job.task.new_folder() / "queue"
        warmed: set[tuple[int, int]] = set()

        def send(setting: Setting, traffic: Traffic) -> list[Call]:
            sizes, largest = setting.costs.sizes, setting.batcher.max_batch_size
            if (setting.instances, largest) not in warmed:
                warmed.add((setting.instances, largest))
                pool.use_threads(setting.costs.threads)
                seconds = _WARMUP_SHARE * self.seconds
                pool.run(setting.instances, Instance.warm, sizes, largest, seconds)
            load = Load(traffic, setting.batcher, self.goal.limit_s, queue)
            load.reset()
            parts = pool.run(setting.instances, Instance.serve, load)
            self.job.recorder.advance(0.5 + 0.5 * (time.monotonic() - self.started) / self.seconds)
            return [call for part in parts for call in part]

        until = self._after(_PROOF_SHARE)
        proof = prove(self.setting, self.goal, send, lambda: until - time.monotonic())
        self.setting = proof.setting
        if proof.rate and len(self.goal.mix.shares) > 1 and self.plan.max_batch_size > 1:
            self.notes.append(self._without_padding(proof))
        self._publish(proof)

    def offer_repository(self) -> None:
        recorder, served = self.job.recorder, self.served
        details = self.endpoint, served.samples[0], self.plan, self.setting.costs.sizes
        try:
            path = in_fork(write_repository, self.job.task, served.variant, *details)
        except BatchgaugeError as error:
            message = f"{TRITON_REPOSITORY} could not be written: {error}"
            recorder.warn([Notice(code="no_triton_repository", message=message)])
            return
        shutil.move(path, recorder.outputs / TRITON_REPOSITORY)
        description = "The model and its serving plan, as a Triton model repository"
        recorder.offer(File(name=TRITON_REPOSITORY, kind="model", description=description))

    def _without_padding(self, proof: Proof) -> str:
        goal, mix = self.goal, self.goal.mix
        longest = (0.0,) * (len(mix.shares) - 1) + (1.0,)
        as_sent, padded = (
            min(rounded(replace(goal, mix=each).highest_rate(proof.setting)), proof.rate)
            for each in (replace(mix, pads=False), replace(mix, shares=longest))
        )
        return (
            "The plan pads each batch to its longest request. Triton batches only equal shapes: "
            f"simulated, it takes {as_sent:,.10g} requests/s as they come, or {padded:,.10g} if "
            "clients pad all of them to the longest."
        )

    def _unproven(self, rate: float, why: str) -> Proof:
        return Proof(self.setting, rounded(rate), [], unproven=why if rate else None)

    def _publish(self, proof: Proof) -> None:
        serving = summarise(self.options, self.goal, self.plan, proof, self.notes)
        serving.settings_searched = self.settings_searched
        self.job.recorder.publish(Facts(serving=serving))

    def _after(self, share: float) -> float:
        return self.started + share * self.seconds


def _what_to_serve(job: Job, options: ServingOptions) -> tuple[Served, Mix]:
    if job.best_recipe is not None:
        source, recipe = job.sources.source(job.sources.first), job.best_recipe
    else:
        run = _fastest_run(job, options.max_p99_latency_ms)
        source = job.sources.source(run.source)
        recipe = configured_recipe(run.runner, job.task.config)
    check_weights(job.task.config, len(source.trial.samples))
    samples, weights = source.trial.samples, options.weights
    if weights is None and job.task.dataset:
        samples, weights = in_fork(dataset_shapes, job.dataset, samples, job.task.new_folder())
    samples, mix = request_mix(samples, weights)
    rows = source.trial.working_size
    variant, *others = (source.variant(recipe, sample, rows) for sample in samples)
    if any(other != variant for other in others):
        raise InputError(
            "invalid_config",
            "One file must serve every shape, but `export.dynamic` is off.",
            "Leave `export.dynamic` out.",
        )
    return Served(variant, samples, rows), mix


def _describe_mix(served: Served, mix: Mix) -> str:
    shapes = (shape_text(sample.tensors[0].shape_at(served.rows)) for sample in served.samples)
    shares = (f"{shape} ({share:.1%})" for shape, share in zip(shapes, mix.shares, strict=True))
    return f"Requests come as {', '.join(shares)}."


def _fastest_run(job: Job, limit_ms: float) -> Run:
    """The runner with the most throughput inside the limit, among those whose outputs are right."""
    allowed = job.task.config.gate.max_output_error
    allowed = _LARGE_OUTPUT_ERROR if allowed is None else allowed
    wrong = {(r.model, r.runner) for r in job.facts.runners if (r.output_error or 0) > allowed}
    points = [point for point in job.measured if (point.model, point.runner) not in wrong]
    if not points:
        raise ModelError(
            "output_mismatch",
            f"Every runner's outputs are over {allowed:g} from the upload's.",
            "Plan for the upload as it is, or raise `gate.max_output_error`.",
        )
    points = [point for point in points if point.sample == points[0].sample]
    within = [point for point in points if (point.p50_latency or 0) <= limit_ms / 2]
    best = min(points, key=lambda point: point.p50_latency or 0)
    best = max(within, key=lambda point: point.throughput or 0, default=best)
    return next(r for r in job.runs if (r.model, r.runner.name) == (best.model, best.runner))


def _batching_obstacle(served: Served) -> str | None:
    """Triton joins requests along the first axis of every input."""
    if served.rows is None:
        return "the model has no batch axis"
    if served.rows > 1:
        return f"the model does not run a single row: each request holds {served.rows}"
    if odd := [plan.name for plan in served.samples[0].tensors if plan.batch_axis != 0]:
        return f"the first axis of `{odd[0]}` is not the batch"
    return None


def _largest_batch(job: Job) -> int:
    config = job.task.config
    return min(max(config.batch_sizes or [config.max_batch_size or LARGEST_BATCH]), LARGEST_BATCH)
