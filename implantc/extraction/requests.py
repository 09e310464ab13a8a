"""The options of `load_recording`, and the front end that they ask for."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from implantc.options.front_ends import NO_FRONT_END, FrontEndChoice
from implantc.recordings.reading import AmbiguityError, Request
from implantc.recordings.recording import same_bin_width
from implantc.support.declaration import option, stand_ins
from implantc.support.errors import InputError

if TYPE_CHECKING:
    from implantc.ir.front_end import FrontEnd, Recipe
else:
    (FrontEnd,) = stand_ins("FrontEnd")

RECIPE_FIELDS = {"front_end": "kind", "band": "bands", "filter_order": "order"}  # where they differ


class SampleRequest(Request, FrontEndChoice, verb="load_recording"):
    default_front_end: FrontEnd | None = option(None, None, "The model's front end.", flags="")

    def check(self) -> None:
        if self.front_end or self.default_front_end:
            return
        for name in self.part(FrontEndChoice).keywords():
            raise InputError(f"{self.declared[name].flag} is for a front end. Pass --front-end.")

    @property
    def takes_samples(self) -> bool:
        kind = (self.front_end or "").casefold()
        return kind != NO_FRONT_END and bool(kind or self.default_front_end)

    def wanted(self) -> "Recipe | FrontEnd":
        """The model's front end, or else a recipe whose rate the samples have yet to give."""
        from implantc.ir.front_end import Recipe

        if self.default_front_end:
            self._check_agrees(self.default_front_end)
            return self.default_front_end
        bin_ms = self.bin_ms or self.default_bin_ms
        if bin_ms is None:
            raise AmbiguityError(
                "A front end needs the width of the bins that it makes. Pass it, as in --bin-ms 50."
            )
        return Recipe(sample_hz=np.nan, bin_ms=bin_ms, **dict(self._given().values()))

    def _given(self) -> dict[str, tuple[str, Any]]:
        """By its flag, each field of the recipe that the user has set, and its value."""
        given = self.part(FrontEndChoice).keywords()
        if self.front_end:
            given["front_end"] = self.front_end.casefold()
        if self.band is not None:
            edges: Any = self.band
            given["band"] = tuple(map(tuple, edges if any(map(np.ndim, edges)) else [edges]))
        return {
            self.declared[name].flag: (RECIPE_FIELDS.get(name, name), value)
            for name, value in given.items()
        }

    def _check_agrees(self, front_end: FrontEnd) -> None:
        from implantc.signals import planned

        own = front_end.recipe
        differing = [
            flag
            for flag, (field, value) in self._given().items()
            if planned(replace(own, **{field: value}), front_end.width) != own
        ]
        if self.bin_ms and not same_bin_width(self.bin_ms, own.bin_ms):
            differing.append("--bin-ms")
        if differing:
            raise InputError(
                f"The model was trained behind its own {own.kind} front end, with {own.bin_ms:g} "
                f"ms bins, and {differing[0]} would change that. Leave it out, or train again."
            )
