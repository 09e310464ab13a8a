"""The `learn` job: study a rule on recordings, and build firmware from the last of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from implantc.arguments import verb
from implantc.builds import Build, Interface, Settings, load_build
from implantc.builds.settings import Learner, Origin
from implantc.errors import InputError
from implantc.ir.model import Model
from implantc.learning import study_inputs
from implantc.learning.deployment import frozen_graph, learning_build
from implantc.learning.study import Conditions, Study, run_study, usual_repeats
from implantc.learning.study_report import add_study
from implantc.quantize import Options
from implantc.recordings import DEFAULT_SPLIT, Recording, Split
from implantc.recordings.seen import Seen
from implantc.targets.budgets import DEFAULT_BUDGET, Budget
from implantc.targets.chips import DEFAULT_TARGET, Target


@verb
def learn(
    recordings: Recording | Sequence[Recording],
    decoder: str = "adaptive",
    *,
    actions: int | None = None,
    feedback_error: float = 0.0,
    feedback_missing: float = 0.0,
    shuffle: bool = False,
    repeats: int | None = None,
    seed: int = 0,
    units: int | None = None,
    smooth_ms: float | None = None,
    on: Build | str | Path | None = None,
    replay: Recording | None = None,
    untrained: bool = False,
    freeze: bool = False,
    split: Sequence[float] | None = None,
    weight_bits: int | Mapping[str, int] | None = None,
    sparsity: float = 0.0,
    fine_tune: bool | None = None,
    max_count: int | None = None,
    target: str | Path | Target = DEFAULT_TARGET,
    budget: str | Path | Budget = DEFAULT_BUDGET,
    name: str = "decoder",
    optimize: str = "speed",
    cc: str | None = None,
) -> Build:
    """Learn each recording afresh from right-or-wrong feedback, and build the last one's learner.

    The report gives the mean over recordings and repeats, beside its controls. The firmware starts
    from what the first repeat learned, or if `untrained` from where that repeat began. `on` puts
    the rule on that build's last hidden layer. `freeze` keeps the last recording's test part back,
    and compiles an ordinary classifier, to which `split`, `weight_bits`, `sparsity` and `fine_tune`
    apply.
    """
    kind = study_inputs.rule_named(decoder, units)
    given = [recordings] if isinstance(recordings, Recording) else list(recordings)
    if not given:
        raise InputError("There is nothing to learn from. Give at least one recording.")
    if repeats is None:
        repeats = usual_repeats(max(each.bins for each in given))
    conditions = Conditions(feedback_error, feedback_missing, shuffle, repeats, seed)
    settings = Settings.checked(target, budget, name, optimize, cc)
    options = Options(weight_bits, sparsity, fine_tune, settings.optimize, max_count, seed)
    if not freeze and (split or weight_bits or sparsity or fine_tune is not None):
        raise InputError(
            "--split, --weight-bits, --sparsity and --fine-tune are for a frozen classifier: "
            "weights that learn stay dense and 16 bits wide. Add --freeze, or leave them out."
        )
    if freeze and untrained:
        raise InputError("A frozen, untrained decoder would never know anything. Choose one.")
    base = load_build(on) if isinstance(on, str | Path) else on
    classed = [
        study_inputs.on_channels_of(base, study_inputs.with_actions(r, actions)) for r in given
    ]
    interface, shares = (
        study_inputs.interface_of(given[-1], classed[-1]),
        list(split or DEFAULT_SPLIT),
    )
    whole = classed[-1]
    if freeze:
        parts, classed[-1] = study_inputs.without_test_part(classed[-1], shares)
    earlier = None if replay is None else study_inputs.replayed(replay, interface)
    sessions = [
        study_inputs.make_session(
            kind, each, base=base, replay=earlier, smooth_ms=smooth_ms, max_count=max_count
        )
        for each in classed
    ]
    study = run_study(kind, units, sessions, conditions)

    title = kind.name + (f" after {base.name}" if base else "")
    chosen = {"actions": actions, "units": units, "smooth_ms": smooth_ms, "max_count": max_count}
    made_with: dict[str, Any] = {
        "options": {**vars(conditions), **chosen, "untrained": untrained},
        "recordings_sha256": [each.digest for each in given],
        "replay_sha256": replay and replay.digest,
        "on_elf_sha256": base and base.image.sha256,
    }
    inherited = base.all_seen if base else Seen()
    seen = inherited | Seen.of(sessions[-1].earlier) if sessions[-1].earlier else inherited
    if freeze:
        made_with["split"] = shares
        model = _frozen_model(study, f"frozen {title}", interface, made_with)
        model = replace(model, seen=seen | Seen.start_of(whole, classed[-1].bins))
        build = _compiled(model, parts, settings, options)
    else:
        learner = Learner(name=title, features=sessions[-1].front.program.output)
        made_with |= {"decoder": title, "seed": seed, "split": None, "features": learner.features}
        origin = Origin(learner=learner, provenance=made_with)
        build = learning_build(study, interface, settings, origin, seen, untrained=untrained)
    familiar = [
        each.name
        for each, as_read in zip(classed, given, strict=True)
        if inherited.among(each, as_read).any()
    ]
    add_study(build.report, study, frozen=freeze, untrained=untrained, familiar=familiar)
    return build


def _frozen_model(study: Study, name: str, interface: Interface, settings: dict[str, Any]) -> Model:
    return Model(
        frozen_graph(study.sessions[-1], study.first, study.conditions.order),
        interface.bin_ms,
        name,
        channel_names=interface.channel_names,
        output_names=interface.output_names,
        classes=interface.classes,
        settings=settings,
        read_as=interface.read_as,
    )


def _compiled(model: Model, parts: Split, settings: Settings, options: Options) -> Build:
    from implantc.stages import compile_parts  # slow to import, and only --freeze needs it

    split = model.settings["split"]
    return compile_parts(model, parts, settings, options, "test part", split=split)
