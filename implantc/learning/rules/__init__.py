"""The learning rules. Each module states one rule twice: as a Program, and in float with numba.

The float version is the yardstick for what fixed point costs. Both start from the same weights
and make the same random draws.
"""

from implantc.learning.rules.adaptive import Adaptive
from implantc.learning.rules.agrel import Agrel, AgrelBatch, AgrelTransfer
from implantc.learning.rules.banditron import Banditron, BanditronRp
from implantc.learning.rules.base import FloatPupil, LearningTask, Rule
from implantc.learning.rules.hrl import Hrl
from implantc.learning.rules.q_learning import QLearning

RULES: dict[str, type[Rule]] = {
    rule.name: rule
    for rule in (Adaptive, Banditron, BanditronRp, Agrel, AgrelBatch, AgrelTransfer, Hrl, QLearning)
}

__all__ = ["RULES", "FloatPupil", "LearningTask", "Rule"]
