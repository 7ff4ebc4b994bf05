"""The `math` reward: find the one answer that a response commits to, and check it.

`extracting` finds the answer's text. `parsing` turns that, and the reference, into readings: one
tree for each thing that the text may mean. `comparing` decides whether two readings agree.
"""

from rewardsmith.rewards.math.equivalence import equivalent
from rewardsmith.rewards.math.extracting.answer import answer_text, extract_answer
from rewardsmith.rewards.math.reward import MathReward

__all__ = ["MathReward", "answer_text", "equivalent", "extract_answer"]
