"""What a file calls its channels and its behaviour columns. Nothing is named that it leaves open.

A channel is spelt as the file spells it. An electrode's number is "3", and its unit 2 is "3.2".
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from implantc.recordings.arrays import spelled
from implantc.recordings.reading import Reading
from implantc.recordings.variables import CELLS, TEXT, Pick, Variable, nearest, parent, plain, words

# Patterns for plain names.
ELECTRODE, UNIT = r"(ch|chan|channel|elec|electrode)", r"(unit|neuron|cluster|cell)"
CHANNEL = f"({ELECTRODE}|{UNIT})"
ID = r"(ids?|idx|index|names?|labels?|numbers?|nums?|nos?|guide|list|map)"
IDS = rf"{CHANNEL}s?{ID}?"
COLUMN_NAMES = r"(.*?)(col|column)?(names|labels|guide)"
ANY_CHANNEL = r"spikes?|spk|neural"


def id_lists(variables: Sequence[Variable], inputs: Variable) -> dict[Variable, str]:
    """Return the variables that are named as lists of channels, each with its name's stem."""
    found = {}
    for variable in variables:
        name, home = plain(variable.name), parent(variable.name)
        if variable is inputs or variable.is_unread or variable.times or variable.kind == "bool":
            continue
        parts = words(variable.name)
        cuts = [cut for cut in range(len(parts)) if re.fullmatch(IDS, "".join(parts[cut:]))]
        if cuts:
            found[variable] = "".join(parts[: cuts[0]])
        elif inputs.kind == CELLS and variable.size == inputs.size:
            continue  # a trial's own label or id
        elif f"{inputs.name}/".startswith(home) and re.fullmatch(ID if home else "ids", name):
            found[variable] = ""
    return found


def channel_names(
    reading: Reading,
    variables: Sequence[Variable],
    picks: Sequence[Pick],
    widths: Sequence[int],
    inputs: np.ndarray | None = None,
) -> list[str] | None:
    """Name the picked channels of variables with so many each, if the file names them all."""
    if len(picks) > 1 and set(widths) == {1}:  # a variable for each channel
        return _own_names([pick.variable for pick in picks])
    parts = []
    for pick, width in zip(picks, widths, strict=True):
        whole = inputs if len(picks) == 1 and pick.index is None else None
        names = pick.variable.columns or _listed(reading, variables, pick.variable, width, whole)
        if not names:
            return None
        parts.append([names[position] for position in pick.positions(width)])
    joined = [name for part in parts for name in part]
    if len({pick.variable for pick in picks}) > 1 and len(set(joined)) < len(joined):
        # Two arrays each number their electrodes from 1.
        titles = ["_".join(words(pick.variable.name)) for pick in picks]
        titles = titles if len(set(titles)) > 1 else [pick.variable.name for pick in picks]
        return [f"{title} {n}" for title, part in zip(titles, parts, strict=True) for n in part]
    return joined


def _own_names(variables: Sequence[Variable]) -> list[str]:
    """Of data.sig1 and data.sig2, or of unit1.times and unit2.times, keep the part that differs."""
    paths = [re.split(r"[./](?=[^\W\d])", v.columns[0] if v.columns else v.name) for v in variables]
    shared = set.intersection(*map(set, paths))
    return [".".join(part for part in path if part not in shared) or path[-1] for path in paths]


def _listed(
    reading: Reading,
    variables: Sequence[Variable],
    owner: Variable,
    width: int,
    inputs: np.ndarray | None,
) -> list[str] | None:
    lists = {
        variable: stem
        for variable, stem in id_lists(variables, owner).items()
        if (variable.is_numeric or variable.kind == TEXT) and 0 < variable.width <= 2
    }
    fitting = {v: stem for v, stem in lists.items() if width in (v.sides or ()) and width > 1}
    if names := _from_lists(reading, nearest(owner, fitting, ANY_CHANNEL), width):
        return names
    # A list may leave out the channels that never fire.
    short = {v: stem for v, stem in lists.items() if width / 2 < v.length < width}
    for variable in nearest(owner, short, ANY_CHANNEL)[:1] if inputs is not None else ():
        firing = np.flatnonzero(np.any(inputs, axis=0))
        names = _from_lists(reading, [variable], len(firing))
        for first in (0, 1):
            if names == [str(first + position) for position in firing]:
                return [str(first + position) for position in range(width)]
        reading.warn(
            f"{variable.name} lists {variable.length} channels and {owner.name} has {width}, so "
            "they have no names and are matched by position."
        )
    return None


def _from_lists(reading: Reading, lists: Sequence[Variable], width: int) -> list[str] | None:
    """Take the most telling of what the lists say: a name, an electrode and unit, or a number."""
    found: dict[str, list[str]] = {}
    for variable in lists:
        table, name = variable.along(width), plain(variable.name)
        if len(table) != width:
            continue
        columns = [[spelled(value) for value in column] for column in table.T]
        is_whole = table.dtype.kind != "f" or np.array_equal(table, np.floor(table))
        if not is_whole or not all(all(column) for column in columns):
            continue
        if len(columns) == 2:
            found |= {"electrode": columns[0], "unit": columns[1]}
        elif re.search("(name|label)s?$", name) and _are_distinct(columns[0]):
            found.setdefault("name", columns[0])
        elif variable.name.endswith("/id"):
            found["row"] = columns[0]
        elif not re.search("(name|label)s?$", name):
            found.setdefault("electrode" if re.search(ELECTRODE, name) else "unit", columns[0])
    names, electrodes, units, rows = map(found.get, ("name", "electrode", "unit", "row"))
    if rows and reading.model_has_no_memory and not _only_count(rows):
        return rows  # as a build of version 1 knows them
    if names and not (_only_count(names) and electrodes and _are_distinct(electrodes)):
        return names
    if electrodes and units and not _are_distinct(units):
        pairs = [e if u == "0" else f"{e}.{u}" for e, u in zip(electrodes, units, strict=True)]
        return pairs if _are_distinct(pairs) else _numbered(pairs)
    if electrodes and _are_distinct(electrodes):
        return electrodes
    for ids in (units, rows):
        if ids and _are_distinct(ids) and not (electrodes and _only_count(ids)):
            if ids is rows:
                reading.remember(unit_ids="rows" if _only_count(ids) else "given")
            return ids
    return _numbered(electrodes) if electrodes and len(set(electrodes)) > 2 else None


def _are_distinct(names: Sequence[str]) -> bool:
    return len(set(names)) == len(names)


def _only_count(names: Sequence[str]) -> bool:
    """Whether the names are the positions, from 0 or 1 and after any prefix."""
    numbers = [re.sub(r"^\D*0*(?=\d)", "", name) for name in names]
    counting = [str(number) for number in range(len(names) + 1)]
    return numbers in (counting[:-1], counting[1:])


def _numbered(electrodes: Sequence[str]) -> list[str]:
    """Tell an electrode's units apart by their order: "3", "3.2", "3.3"."""
    seen, names = Counter[str](), []
    for electrode in electrodes:
        seen[electrode] += 1
        names.append(electrode if seen[electrode] == 1 else f"{electrode}.{seen[electrode]}")
    return names


def with_column_names(variable: Variable, variables: Sequence[Variable]) -> Variable:
    """Give a matrix the names in a text variable beside it, as emg_names or emgguide does."""
    if variable.columns or not variable.is_numeric or variable.width < 2:
        return variable
    for texts in variables:
        match = texts.kind == TEXT and re.fullmatch(COLUMN_NAMES, plain(texts.name))
        if (
            match
            and (texts.length, texts.width) == (variable.width, 1)
            and parent(texts.name) == parent(variable.name)
            and plain(variable.name).startswith(match[1] or "data")
            and not re.fullmatch(CHANNEL, match[1])
        ):
            names = tuple(map(spelled, texts.matrix.ravel()))
            if all(names) and _are_distinct(names):
                return replace(variable, columns=names)
    return variable
