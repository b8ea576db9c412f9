"""Which task each stored trajectory belongs to, in a run with several."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..errors import UserError
from ..storage.store import Block
from ..trajectory import Trajectory


def tasks_in(blocks: Sequence[Block]) -> set[str | None]:
    """The tasks that the blocks' trajectories name. None stands for those that name none."""
    return {task for block in blocks for task in set(block.headers.task)}


def trajectories_in(blocks: Sequence[Block]) -> Iterator[Trajectory]:
    return (block[i] for block in blocks for i in range(len(block)))


def check_tasks(where: str, blocks: Sequence[Block], tasks: Sequence[str]) -> None:
    """Refuses data that does not say which of the run's several `tasks` it comes from."""
    if tasks and (unknown := tasks_in(blocks) - set(tasks)):
        found = "that name no task" if None in unknown else f"of {sorted(map(str, unknown))}"
        raise UserError(
            f"{where} holds episodes {found}, but the run's tasks are {list(tasks)}. Say which task each path "
            f"belongs to, as in --data '{tasks[0]}=PATH', or with OfflineDataset.task."
        )


def mean_returns(blocks: Sequence[Block]) -> dict[str, float]:
    """Each task's mean return, where an episode's pieces count as one."""
    if not any(tasks_in(blocks)):
        return {}
    totals: dict[str, float] = {}
    episodes = Counter[str]()
    for t in trajectories_in(blocks):
        if t.task is not None and t.has_rewards:
            totals[t.task] = totals.get(t.task, 0.0) + float(t.rewards.sum())
            episodes[t.task] += t.first_step == 0
    return {task: total / max(episodes[task], 1) for task, total in totals.items()}
