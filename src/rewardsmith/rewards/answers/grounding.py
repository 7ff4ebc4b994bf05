"""Rewards for pointing at the right part of a picture, in an answer or on the way to one."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.settings import Share
from rewardsmith.rewards.answers.boxes import Box, BoxReward, boxes_in, covered_area, true_boxes
from rewardsmith.rewards.answers.detection import match_greedily
from rewardsmith.rewards.answers.extraction import answer_region
from rewardsmith.rewards.answers.json_reading import json_text
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError
from rewardsmith.rewards.tags import tag_contents

_MOST_BOXES = 200  # the area of a union takes time with their square


@dataclass(kw_only=True)
class FirstBoxReward(BoxReward):
    """The IoU of the answer's first box with the one true box (VLM-R1's referring reward).

    It is correct from `threshold` up, which does not change the value.
    """

    threshold: Share = 0.5

    def check(self, task: Task, response: Response) -> Score:
        true = true_boxes(task.reference)
        if len(true) != 1:
            raise BadReferenceError(
                f"the reference has {len(true)} boxes; box-map judges any number"
            )
        if not (given := boxes_in(answer_region(response))[:1]):
            raise NoAnswerError("no box")
        iou = self.reframed(given, task)[0].iou(true[0])
        return _scored(iou, given, iou >= self.threshold, f"IoU is {iou:.2f}")


@dataclass(kw_only=True)
class _RegionsReward(BoxReward):
    """Its true boxes are in `column`, since the reference is the answer."""

    column: str = "boxes"

    @property
    def columns(self) -> frozenset[str]:
        return frozenset({self.column})

    def regions(self, task: Task) -> list[Box]:
        if not (true := true_boxes(task.column(self.column), f"the column {self.column!r}")):
            raise BadReferenceError(f"the column {self.column!r} has no boxes")
        return true


@dataclass(kw_only=True)
class BoxUnionReward(_RegionsReward):
    """The IoU of the area that a tag's boxes cover with the area of the true ones (SATORI).

    A box that is repeated, or cut in pieces, adds nothing. It is correct from `threshold` up.
    """

    tag: str = "bbox"
    threshold: Share = 0.5

    def check(self, task: Task, response: Response) -> Score:
        true = self.regions(task)
        given = boxes_in(" ".join(tag_contents(response.tagged, self.tag)))
        if not 0 < len(given) <= _MOST_BOXES:
            raise NoAnswerError(f"<{self.tag}> must hold from 1 to {_MOST_BOXES} boxes")
        found = self.reframed(given, task)
        union = covered_area([*found, *true])
        iou = max(0.0, covered_area(found) + covered_area(true) - union) / union
        return _scored(iou, given, iou >= self.threshold, f"IoU of the areas is {iou:.2f}")


@dataclass(kw_only=True)
class GroundedStepsReward(_RegionsReward):
    """Pays if the reasoning cites as many regions as are true, and they overlap those (ThinkVG).

    Their mean IoU must pass `threshold`. A box that is cited twice counts once, and each is matched
    with its best unused true box.
    """

    threshold: Share = 0.75

    def check(self, task: Task, response: Response) -> Score:
        true, given = self.regions(task), [*dict.fromkeys(boxes_in(response.reasoning))]
        if len(given) != len(true):
            raise NoAnswerError(f"the reasoning cites {len(given)} regions for {len(true)}")
        iou = fmean(match_greedily(self.reframed(given, task), true, least_iou=0))
        is_grounded = iou > self.threshold
        return _scored(is_grounded, given, is_grounded, f"mean IoU is {iou:.2f}")


def _scored(value: float, given: Sequence[Box], correct: bool, reason: str) -> Score:
    answer = json_text([box.corners for box in given])
    return Score.of(value, correct=correct, answer=answer, reason=reason)
