"""Tries a float model on the labels before it is compiled, to catch one that is fed wrongly."""

from dataclasses import replace

import numpy as np

from implantc.ir.model import Model
from implantc.quantize.interface import channel_statistics
from implantc.quantize.judge import MAX_JUDGED_BINS, Judge
from implantc.recordings import Recording, scoring
from implantc.support.console import note
from implantc.support.errors import InputError
from implantc.support.phrases import listed

# Cohen's kappa is the share of the way from chance to perfect that a classifier goes. One that a
# constant beats may still tell rare classes apart, but has to show it more plainly.
LEAST_KAPPA, LEAST_KAPPA_BELOW_A_CONSTANT = 0.05, 0.2
# A model was trained on standard scores if they halve its errors, and gain it this much.
CLEAR_GAIN = 0.1


def vet(model: Model, validation: Recording) -> None:
    """Refuse an imported model that does not work on these labels. A built-in one gets a note."""
    part = validation.part(0, MAX_JUDGED_BINS)
    if part.labels is None or not part.is_labelled:
        return
    judge = Judge(part, model.lag_bins)
    outputs = judge.outputs(model.graph)
    score, problem = judge.score(outputs), None
    if model.classes:
        problem = _at_chance(outputs, scoring.lagged(part.labels, model.lag_bins, part.resets))
    elif not score >= 0:
        problem = f"scores R2 {score:.2f} on the validation part, worse than a constant"
    if not model.imported:
        if problem:
            remedy = "If this is another day's recording, see recalibrate and train --from."
            note(f"The float model {problem}. {remedy}")
        return
    anyway = "To compile it as it is, pass --allow-low-score."
    standardised = _score_on_standard_scores(model, part) if score < 1 - CLEAR_GAIN else score
    if standardised >= max(score + CLEAR_GAIN, (1 + max(score, 0)) / 2):
        raise InputError(
            f"The float model scores {score:.2f} on the validation part, but {standardised:.2f} if "
            "the inputs are standardised first, so it was trained on such inputs. Give the "
            f"training data's --input-mean and --input-std. {anyway}"
        )
    if problem:
        outputs_cause = "labels that were (--output-mean, --output-std)"
        if model.classes:
            outputs_cause = (
                f"another order of classes than {listed(model.classes)} (--model-classes)"
            )
        raise InputError(
            f"The float model {problem}. The firmware takes raw counts, so the usual causes are "
            "inputs that were standardised outside the model (--input-mean, --input-std), "
            f"{outputs_cause}, training at another bin width (--model-bin-ms), or another day's "
            f"recording. {anyway}"
        )


def _at_chance(decoded: np.ndarray, labels: np.ndarray) -> str | None:
    if not (constant := scoring.commonest_share(labels)) < 1:
        return None
    accuracy = scoring.score(decoded, labels, classes=True)
    chance = scoring.chance_accuracy(decoded, labels)
    kappa = (accuracy - chance) / (1 - chance)
    if kappa >= (LEAST_KAPPA if accuracy > constant else LEAST_KAPPA_BELOW_A_CONSTANT):
        return None
    return (
        f"is right in {accuracy * 100:.1f} % of the validation part, no better than chance: a "
        f"constant scores {constant * 100:.1f} %"
    )


def _score_on_standard_scores(model: Model, part: Recording) -> float:
    """On one class alone, a model that is stuck would look right, so there is no score."""
    assert part.labels is not None
    if model.classes and scoring.commonest_share(part.labels) > 1 - CLEAR_GAIN:
        return float("nan")
    usual = channel_statistics(part.inputs)
    inputs = part.inputs - usual.offset.astype(np.float32)
    inputs /= np.where(usual.scale > 0, usual.scale, 1)
    with np.errstate(all="ignore"):
        return Judge(replace(part, inputs=inputs), model.lag_bins).of_graph(model.graph)
