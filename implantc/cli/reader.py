"""The reader that a command gets for its recordings."""

from typing import TYPE_CHECKING, Any

from implantc.options.front_ends import FrontEndChoice
from implantc.options.recordings import ReadingOptions

if TYPE_CHECKING:
    from implantc.ir.model import Model
    from implantc.recordings import Recording


class Reader(ReadingOptions, FrontEndChoice):
    """`load_recording` with the options from the command line filled in."""

    def __call__(
        self, path: Any, like: "Model | Recording | None" = None, **overrides: Any
    ) -> "Recording":
        """What `like` holds or expects settles whatever the file leaves open."""
        from implantc.extraction import load_recording

        if like is not None:
            from implantc.builds import Interface

            overrides = Interface.of(like).reading_defaults | overrides
        return load_recording(path, **self.keywords(**overrides))
