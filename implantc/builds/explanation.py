"""A decoder as text, after each stage of the compiler."""

from implantc.builds.linking import LinkedDecoder
from implantc.firmware_gen.generator import planner_for
from implantc.ir.graph import Graph
from implantc.ir.passes import expand_cells, remove_dead_nodes
from implantc.ir.printing import graph_text, program_text
from implantc.support.errors import InputError
from implantc.support.phrases import did_you_mean

STAGES = {
    "model": "The float graph, as it was trained or imported",
    "expanded": "With its cells spelt out in simple nodes",
    "pruned": "With the weights that --sparsity removes set to zero",
    "optimized": "Scaled to the firmware's inputs and outputs, and made cheaper",
    "program": "In integers, with each value's proved range",
    "simplified": "With shorter loops, and the same outputs",
    "planned": "With a kernel for each product, chosen for the core",
    "c": "The generated header and source",
}


def explanation(decoder: LinkedDecoder, stage: str | None) -> str:
    """With no stage, it is the first that the decoder has, and then a list of them all."""
    graphs = _graphs(decoder)
    stages = [*graphs, *list(STAGES)[list(STAGES).index("program") :]]
    if stage is None:
        rows = [f"# {name:<12}{STAGES[name]}\n" for name in stages]
        hint = f"\n# That is the stage `{stages[0]}`. Name another to see it:\n"
        return "".join([explanation(decoder, stages[0]), hint, *rows])
    if (name := stage.casefold()) not in stages:
        why = f"There is no stage {stage!r}.{did_you_mean(name, stages)}"
        if name in STAGES:
            why = f"A decoder that learns is written in integers, so it has no {name} stage."
        raise InputError(f"{why} The stages are {', '.join(stages)}.")
    program, settings = decoder.program, decoder.settings
    match name:
        case "program":
            return program_text(program)
        case "simplified" | "planned":
            planner = planner_for(program, settings.target.core, settings.optimize)
            return program_text(
                planner.run() if name == "planned" else planner.program, planner.bounds
            )
        case "c":
            return "\n".join(
                f"/* {file} */\n{text}" for file, text in decoder.sources.files.items()
            )
    return graph_text(graphs[name])


def _graphs(decoder: LinkedDecoder) -> dict[str, Graph]:
    model, quantized = decoder.model, decoder.quantized
    if not (model and quantized.pruned and quantized.reference):
        return {}
    return {
        "model": model.graph,
        "expanded": remove_dead_nodes(expand_cells(model.graph)),
        "pruned": quantized.pruned,
        "optimized": quantized.reference,
    }
