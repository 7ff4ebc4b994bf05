"""Rewards for object detection, which match predicted bounding boxes with the true ones."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import NonNegativeFloat

from rewardsmith.core.records import Score, Task
from rewardsmith.core.responses import Response
from rewardsmith.core.settings import Share
from rewardsmith.rewards.answers.boxes import Box, BoxReward, boxes_in, read_boxes, true_boxes
from rewardsmith.rewards.answers.extraction import answer_region
from rewardsmith.rewards.answers.json_reading import json_text
from rewardsmith.rewards.answers.layout import AccuracyPlusFormat
from rewardsmith.rewards.rules import BadReferenceError, NoAnswerError
from rewardsmith.rewards.tags import tag_contents

_COCO_THRESHOLDS = [percent / 100 for percent in range(50, 100, 5)]
_COCO_MAX_DETECTIONS = 100


def match_greedily(found: Sequence[Box], true: Sequence[Box], least_iou: float) -> list[float]:
    """For each found box in turn, its IoU with the best unused true box; 0 below `least_iou`."""
    unused = list(true)
    overlaps = []
    for box in found:
        best = max(unused, key=box.iou, default=None)
        if best and (iou := box.iou(best)) >= least_iou:
            unused.remove(best)
            overlaps.append(iou)
        else:
            overlaps.append(0.0)
    return overlaps


@dataclass(kw_only=True)
class BoxIouReward(AccuracyPlusFormat, BoxReward):
    """Overlap, confidence and format of predicted bounding boxes.

    sum(IoU) / max(n_found, n_true) + max(0, mean(c if matched else -c)) + format. It is correct
    when the found and the true boxes match one to one.

    With `pay_doubt` the second term is Visual-RFT's, mean(c if matched else 1 - c), which wrong
    boxes of no confidence can farm.
    """

    threshold: Share = 0.5
    confidence_weight: NonNegativeFloat = 1.0
    pay_doubt: bool = False

    def check(self, task: Task, response: Response) -> Score:
        true = true_boxes(task.reference)
        if not true:
            raise BadReferenceError("the reference has no boxes; box-map can judge an empty image")
        found = self.reframed(read_boxes(response), task)
        accuracy = self._accuracy(found, true) if found else Score.of(0, reason="no valid boxes")
        return self.plus_format(accuracy, bool(self.filled_sections(task, response)))

    def _accuracy(self, boxes: Sequence[Box], true: Sequence[Box]) -> Score:
        distinct: dict[tuple[float, ...], Box] = {}
        for box in sorted(boxes, key=lambda box: -box.confidence):
            distinct.setdefault(box.corners, box)
        found = list(distinct.values())
        overlaps = match_greedily(found, true, least_iou=math.nextafter(self.threshold, math.inf))
        iou = sum(overlaps) / max(len(found), len(true))
        for_doubt = 1.0 if self.pay_doubt else 0.0
        signed = fmean(
            box.confidence if overlap else for_doubt - box.confidence
            for box, overlap in zip(found, overlaps, strict=True)
        )
        confidence, matched = max(0.0, signed), sum(map(bool, overlaps))
        return Score.of(
            iou + self.confidence_weight * confidence,
            correct=matched == len(found) == len(true),
            answer=json_text(list(distinct)),
            reason=f"{matched} of {len(true)} boxes match, and {len(found)} were given",
            parts={"iou": iou, "confidence": confidence},
        )


class BoxMapReward(BoxReward):
    """COCO mAP of labelled bounding boxes, scaled down for surplus ones (VLM-R1's odLength).

    min(1, n_true / n_found) mAP. The boxes must be in answer tags.
    """

    def check(self, task: Task, response: Response) -> Score:
        true = true_boxes(task.reference)
        if not tag_contents(response.answer, "answer"):
            raise NoAnswerError("no answer tag")
        boxes = read_boxes(response)
        if boxes is None and boxes_in(answer_region(response)):  # else an empty image would pay it
            raise NoAnswerError("the boxes are not a valid JSON list")
        found = self.reframed(boxes, task)
        answer = json_text([[box.label, *box.corners] for box in found])
        counts = f"{len(found)} boxes were given for {len(true)}"
        if not found or not true:
            return Score.of(found == true, answer=answer, reason=counts)
        parts = {"map": _coco_map(found, true), "length": min(1.0, len(true) / len(found))}
        reason = f"mAP is {parts['map']:.2f}, and {counts}"
        return Score.of(parts["map"] * parts["length"], answer=answer, reason=reason, parts=parts)


def _coco_map(found: Sequence[Box], true: Sequence[Box]) -> float:
    """The mean over true labels and IoU thresholds. All confidences are 1, so order is rank."""
    precisions = []
    for label in dict.fromkeys(box.label for box in true):
        targets = [box for box in true if box.label == label]
        ranked = [box for box in found if box.label == label][:_COCO_MAX_DETECTIONS]
        for threshold in _COCO_THRESHOLDS:
            overlaps = match_greedily(ranked, targets, threshold)
            precisions.append(_average_precision(overlaps, len(targets)))
    return fmean(precisions)


def _average_precision(overlaps: Sequence[float], targets: int) -> float:
    """The mean, over recalls of 0% to 100%, of the best precision at that recall or more."""
    hits = itertools.accumulate(int(overlap > 0) for overlap in overlaps)
    curve = [(100 * count // targets, count / rank) for rank, count in enumerate(hits, start=1)]
    return fmean(
        max((precision for recall, precision in curve if recall >= percent), default=0.0)
        for percent in range(101)
    )
