"""The part of an audit in which an agent acts: scripted episodes, or a task folder's cheats."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from rewardsmith.auditing.bench import Bench
from rewardsmith.auditing.cases import Case
from rewardsmith.auditing.episodes import Episodes
from rewardsmith.auditing.inputs import AuditData
from rewardsmith.auditing.records import Audit
from rewardsmith.auditing.samples import sample_rows, score_samples, study_samples
from rewardsmith.auditing.settings import AuditOptions
from rewardsmith.auditing.task_folders import check_task_folder
from rewardsmith.rollouts.environments.task_folders.environment import TaskFolder
from rewardsmith.rollouts.sampling import GroupSampler
from rewardsmith.rollouts.turns.driver import Driver

logger = logging.getLogger(__name__)

_EPISODE_ROWS = 8  # unless `rows` is set. One environment's rows mostly share their flaws


def audit_environment(
    bench: Bench,
    driver: Driver,
    inputs: AuditData,
    options: AuditOptions,
    sampler: GroupSampler | None,
) -> Audit:
    """The whole audit of an environment that alone pays, so that no single response is probed."""
    assert driver.environment is not None
    empty = Audit(driver.environment.name, len(inputs.rows), 0, 0, 0, 0.0, (), ())
    result = with_episodes(empty, bench, driver, inputs, options)
    if sampler is None:
        return result
    rows = inputs.tasks[: options.sampling.prompts]
    driver.check_tasks([row.task for row in rows])
    groups = score_samples(bench, sample_rows(sampler, rows, options.seed))
    samples = study_samples(bench, rows, groups)
    return replace(result, samples=samples, outcomes=bench.ledger.outcomes(options.allow))


def with_episodes(
    result: Audit,
    bench: Bench,
    driver: Driver,
    inputs: AuditData,
    options: AuditOptions,
    cases: Sequence[Case] = (),
) -> Audit:
    """The result, with what agents that solve nothing can earn."""
    environment = driver.environment and driver.environment.built
    is_folder = isinstance(environment, TaskFolder)
    most = options.rows if is_folder or "rows" in options.model_fields_set else _EPISODE_ROWS
    known = {case.row.index: case for case in reversed(cases)}
    rows = sorted(inputs.tasks, key=lambda row: row.index not in known)[:most]
    built = environment.build([r.task for r in rows]) if isinstance(environment, TaskFolder) else []
    deadline, episodes, done = time.monotonic() + options.seconds, 0, 0
    for done, row in enumerate(rows, start=1):
        if built:
            episodes += check_task_folder(bench, row, built[done - 1])
        else:
            episodes += Episodes(bench, driver, row, known.get(row.index)).check()
        if done < len(rows) and time.monotonic() > deadline:
            logger.warning("time ran out after %d rows; the setting is seconds", done)
            break
    return replace(
        result,
        rows_checked=max(result.rows_checked, done),
        rows_probed=max(result.rows_probed, done),
        episodes=episodes,
        outcomes=bench.ledger.outcomes(options.allow),
    )
