"""The inside of a worker: opens a reward, then answers each call as soon as it is scored."""

import contextlib
import os
import pickle
import socket
import struct
from pathlib import Path
from typing import Any

from rewardsmith.core.errors import describe
from rewardsmith.core.reward import Reward
from rewardsmith.rewards.functions.batches import Outcome, ScoringCall
from rewardsmith.rewards.functions.calling import forks_ended
from rewardsmith.rewards.functions.results import checked

HEADER = struct.Struct("!Q")  # the length of the pickle that follows


def host(descriptor: int) -> None:
    """Serve until asked to stop. The first reply is None, or why the reward did not load."""
    os.set_inheritable(descriptor, False)
    # The original stays open to the very end, which tells the program that this process is gone.
    channel = socket.socket(fileno=os.dup(descriptor))
    _keep_from_forks(descriptor, channel.fileno())
    with channel, channel.makefile("rb") as requests, contextlib.suppress(EOFError, OSError):
        parcel = pickle.load(requests)
        try:
            with forks_ended():
                reward = parcel.open()
        except BaseException as error:
            channel.sendall(_frame(f"did not load in a worker: {describe(error)}"))
            return
        channel.sendall(_frame(None))
        with reward:
            hosted = _Hosted(reward)
            while calls := pickle.load(requests):
                for call in calls:
                    channel.sendall(hosted.answer(call))


def _keep_from_forks(*descriptors: int) -> None:
    """A fork that held the channel open would make this process's crash look like a hang."""
    held = list(descriptors)

    def blank() -> None:
        with Path(os.devnull).open("rb") as nothing:
            while held:
                os.dup2(nothing.fileno(), held.pop(), inheritable=False)

    os.register_at_fork(after_in_child=blank)


class _Hosted:
    def __init__(self, reward: Reward) -> None:
        self._reward = reward
        self._progress: tuple[int, int] | None = None

    def answer(self, pickled: bytes) -> bytes:
        try:
            with forks_ended():
                outcome = self._score(pickle.loads(pickled))
            return _frame(outcome)
        except BaseException as error:
            return _frame(f"raised {describe(error)}")

    def _score(self, call: ScoringCall) -> Outcome:
        if call.progress and call.progress != self._progress:
            self._progress = call.progress
            self._reward.begin_step(*call.progress)
        scores = self._reward.score_groups(call.groups)
        if list(map(len, scores)) != [len(group.rollouts) for group in call.groups]:
            return "did not return one score for each response"
        return [checked(score) for row in scores for score in row]


def _frame(reply: Any) -> bytes:
    pickled = pickle.dumps(reply)
    return HEADER.pack(len(pickled)) + pickled
