"""Small synthetic problems for the rules."""

from dataclasses import replace

import numpy as np

from implantc.learning.rules import RULES
from implantc.learning.study_inputs import make_session, with_actions
from implantc.recordings import from_arrays


def tuned(channels=12, actions=4, bins=1500, *, rate=8.0, depth=0.6, hold=1, bin_ms=100, seed=0):
    """Poisson channels whose rates depend on a class that lasts `hold` bins."""
    random = np.random.default_rng(seed)
    rates = rate * np.exp(depth * random.normal(size=(actions, channels)))
    labels = np.repeat(random.integers(actions, size=bins // hold), hold)
    names = [str(index) for index in range(actions)]
    return from_arrays(random.poisson(rates[labels]), labels, bin_ms=bin_ms, classes=names)


def rule_and_lessons(name, recording, *, units=None, seed=0, wrong=0.0, withheld=0.0):
    session = make_session(RULES[name], with_actions(recording, None))
    draws = np.random.default_rng(seed).random((2, len(session.lessons)))
    lessons = replace(session.lessons, wrong=draws[0] < wrong, withheld=draws[1] < withheld)
    return RULES[name](session.problem, seed, units), lessons
