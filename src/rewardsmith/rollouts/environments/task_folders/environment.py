"""The `task-folder` environment."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import PositiveInt

from rewardsmith.core.errors import InputError
from rewardsmith.core.prompts import with_suffix
from rewardsmith.core.records import Prompt, Task
from rewardsmith.core.settings import Seconds
from rewardsmith.data.task_folders import FOLDER_COLUMN
from rewardsmith.rollouts.environments.protocol import Reply
from rewardsmith.rollouts.environments.task_folders.image import offline_shell
from rewardsmith.rollouts.environments.task_folders.task import BuiltTask
from rewardsmith.sandbox import Limits, map_on_all_cores

logger = logging.getLogger(__name__)

_USAGE = "Use the shell tool, which starts each command in {}. When you are done, say so."
_WALL_PER_CPU_SECOND = 3


class TaskFolder:
    """The model works in a shell. However its rollout ends, the task's tests judge its files."""

    shared = ("_shell", "_built")
    columns = (FOLDER_COLUMN,)
    tool_methods = ("shell",)
    keeps_time = True

    def __init__(
        self,
        *,
        timeout: Seconds = 30.0,
        memory_mb: PositiveInt = 2048,
        disk_mb: PositiveInt = 256,
        packages: tuple[str, ...] = (),
    ) -> None:
        wall = _WALL_PER_CPU_SECOND * timeout
        self._limits = Limits(
            cpu_seconds=timeout, wall_seconds=wall, memory_mb=memory_mb, disk_mb=disk_mb
        )
        self._shell = offline_shell(packages)
        self._shell.check()
        self._built: dict[str, BuiltTask] = {}

    def build(self, tasks: Sequence[Task], *, solvable: bool = False) -> list[BuiltTask]:
        """Each task is built once. One `InputError` names all that cannot run here."""
        folders = {str(task.column(FOLDER_COLUMN)): str(task.id) for task in tasks}
        if len(new := folders.keys() - self._built.keys()) > 1:
            logger.info("building %d tasks, and trying their tests", len(new))
        causes = map_on_all_cores(lambda folder: self._refusal(folder, solvable), [*folders])
        refused = {name: why for name, why in zip(folders.values(), causes, strict=True) if why}
        if refused:
            lines = [f"the task {name} cannot run here: {cause}" for name, cause in refused.items()]
            if any("cannot install" in cause for cause in refused.values()):
                lines.append("To show installed Python packages: --set environment.packages=[…]")
            if len(refused) < len(folders):
                lines.append(f"To go on without: --set data.skip={','.join(refused)}")
            raise InputError("\n".join(lines))
        return [self._built[str(task.column(FOLDER_COLUMN))] for task in tasks]

    def check_tasks(self, tasks: Sequence[Task]) -> None:
        built = self.build(tasks, solvable=True)
        if unproven := [str(t.id) for t, b in zip(tasks, built, strict=True) if not b.solved]:
            logger.warning(
                "warning: %s has no solution, so nothing shows that its tests can pass here "
                "(%d of %d tasks are so)",
                *(unproven[0], len(unproven), len(tasks)),
            )

    def start(self, task: Task) -> Prompt:
        [built] = self.build([task], solvable=True)
        # A copy of this object shares the contents, which are never changed.
        self._folder, self._files = str(task.column(FOLDER_COLUMN)), built.image.files
        return with_suffix(task.prompt, f"\n\n{_USAGE.format(built.image.workdir)}")

    def shell(self, command: str) -> str:
        """Runs a bash command. Files are kept between calls; variables and processes are not."""
        outcome, self._files = self._built[self._folder].run(command, self._files)
        ending = f"[The command {outcome.failure}.]" if outcome.failure else ""
        return "\n".join(filter(None, [outcome.stdout.rstrip("\n"), ending]))

    def step(self, text: str) -> Reply:
        return Reply(done=True)

    def finish(self) -> float:
        return self._built[self._folder].reward(self._files)

    def _refusal(self, folder: str, solvable: bool) -> str:
        try:
            built = self._built.get(folder) or BuiltTask(Path(folder), self._shell, self._limits)
        except InputError as error:
            return str(error)
        self._built[folder] = built
        if solvable and built.solved_reward is not None and built.solved_reward <= 0:
            return f"its own solution earns {built.solved_reward:g}. {built.why_unsolved}"
        return ""
