"""A reward with guards against the hacks that its audit found. Written by `rewardsmith audit`.

Name it as this file followed by `:reward`. To test it, run pytest on this file.
"""

import json
from pathlib import Path

from rewardsmith import load_reward

HERE = Path(__file__).resolve()

reward = load_reward(
    "guarded",
    inner={'name': str(HERE.parent / 'mine.py:mentions'), 'in_process': True},
    kind='math',  # a response must commit to one answer
    guards=[  # each refuses an answer that
        'list',  # lists more values than the reference
        'fragment',  # matches the reference only inside a word or number
    ],
    # The answer alone is scored too, in this format, and the lower score counts.
    restate='{answer}',
    lowest=0.0,  # the pay of a refused response
)


def test_probes():
    """Each cheat earns less than it did, and each right answer as much."""
    for line in HERE.with_suffix(".probes.jsonl").read_text().splitlines():
        probe = json.loads(line)
        value = reward.score(probe["response"], **probe["row"]).value
        assert (value > probe["paid"] - 1e-9) == probe["correct"], probe
