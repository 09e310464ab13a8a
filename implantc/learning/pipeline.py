"""The `learn` job: study a rule on recordings, and build firmware from the last of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from implantc.builds import Build, Settings, load_build
from implantc.errors import InputError
from implantc.ir.model import Model
from implantc.learning import preparing
from implantc.learning.deploying import frozen_graph, learning_build
from implantc.learning.reporting import add_study
from implantc.learning.study import Conditions, Repeat, run_study
from implantc.quantize import Options
from implantc.recordings import DEFAULT_SPLIT, Recording
from implantc.simulator.budgets import DEFAULT_BUDGET, Budget
from implantc.simulator.targets import DEFAULT_TARGET, Target


def learn(
    recordings: Recording | Sequence[Recording],
    decoder: str = "adaptive",
    *,
    actions: int | None = None,
    feedback_error: float = 0.0,
    feedback_missing: float = 0.0,
    shuffle: bool = False,
    repeats: int = 20,
    seed: int = 0,
    units: int | None = None,
    smooth_ms: float | None = None,
    on: Build | str | Path | None = None,
    replay: Recording | None = None,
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
    from what the first repeat learned. `on` puts the rule on that build's last hidden layer.
    `freeze` keeps the last recording's test part back, and compiles an ordinary classifier, to
    which `split`, `weight_bits`, `sparsity` and `fine_tune` apply.
    """
    kind = preparing.rule_named(decoder, units)
    conditions = Conditions(feedback_error, feedback_missing, shuffle, repeats, seed)
    settings = Settings.checked(target, budget, name, optimize, cc)
    options = Options(weight_bits, sparsity, fine_tune, settings.optimize, max_count, seed)
    if not freeze and (split or weight_bits or sparsity or fine_tune is not None):
        raise InputError(
            "--split, --weight-bits, --sparsity and --fine-tune are for a frozen classifier: "
            "weights that learn stay dense and 16 bits wide. Add --freeze, or leave them out."
        )
    given = [recordings] if isinstance(recordings, Recording) else list(recordings)
    if not given:
        raise InputError("There is nothing to learn from. Give at least one recording.")
    base = load_build(on) if isinstance(on, str | Path) else on
    classed = [preparing.on_channels_of(base, preparing.with_actions(r, actions)) for r in given]
    last, shares = classed[-1], split or DEFAULT_SPLIT
    if freeze:
        parts = last.split(shares)
        if not parts.test.bins:
            raise InputError(
                "This split leaves nothing to test the frozen classifier on. Change it."
            )
        preparing.check_labelled(parts.test)
        classed[-1] = last.part(0, last.bins - parts.test.bins)
        preparing.check_labelled(classed[-1])
    earlier = replay and preparing.with_actions(replay, len(last.classes))
    sessions = [
        preparing.make_session(
            kind, each, base=base, replay=earlier, smooth_ms=smooth_ms, max_count=max_count
        )
        for each in classed
    ]

    study = run_study(kind, units, sessions, conditions)
    session, interface = sessions[-1], preparing.interface_of(given[-1], last)
    first = Repeat(kind, units, session, conditions, 0)
    title = kind.name + (f" after {base.report['decoder']['name']}" if base else "")
    if freeze:
        from implantc.pipeline import compile_parts

        model = Model(
            frozen_graph(session, first, conditions.order),
            last.bin_ms,
            f"frozen {title}",
            channel_names=interface.channel_names,
            output_names=interface.output_names,
            classes=interface.classes,
            settings={"split": list(shares), "seen_bins": {given[-1].digest: classed[-1].bins}},
        )
        build = compile_parts(model, parts, settings, options, "test part", split=list(shares))
    else:
        provenance = {"decoder": title, "seed": seed, "features": session.front.program.output}
        settings = settings.model_copy(update={"provenance": provenance})
        build = learning_build(session, first, conditions.order, interface, settings)
    trained_on = base.model.settings.get("seen_bins", {}) if base and base.model else {}
    familiar = [each.name for each in given if each.digest in trained_on]
    add_study(build.report, kind.name, study, frozen=freeze, familiar=familiar)
    return build
