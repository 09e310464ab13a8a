"""NeuroBench: a build as a model for its harness, and its primate-reaching benchmark."""

from typing import TYPE_CHECKING, Any

from implantc.support.errors import import_extra

if TYPE_CHECKING:
    from implantc.builds import Build


def harness_model(build: "Build") -> Any:
    """Return a `NeuroBenchModel` that predicts with the firmware's bits."""
    import_extra("neurobench", "neurobench")
    from implantc.neurobench.harness import HarnessModel

    return HarnessModel(build.model, build.quantized)
