"""What the header says of a tracker: the restart that spares it, and the status that it keeps."""

from implantc.firmware_gen import entries, text
from implantc.firmware_gen.c_file import CFile
from implantc.ir.tracking import STATUS, STATUS_NOTES

RESTART_NOTE = (
    "Call it between trials, or after a pause. It forgets the movement, and keeps what was tracked "
    "of the inputs, which a reset forgets too. To keep that over a power cycle, save the state, "
    "and call this after restoring it."
)
STATUS_NOTE = "0, or some of these reasons not to trust the output. Read it after any step."


def tracker_declarations(file: CFile) -> list[str]:
    if STATUS not in file.program.lasting:
        return []
    prefix, macro = file.prefix, file.prefix.upper()
    lines = [
        *text.comment(RESTART_NOTE),
        f"{entries.reset_signature(prefix, file.updatable, entries.RESTART)};",
        "",
    ]
    lines += [
        *text.comment(STATUS_NOTE),
        f"static inline uint32_t {prefix}_status(const {prefix}_state *state)",
        *text.block("", [f"return {file.element(STATUS, '0')};"]),
    ]
    for bit, note in STATUS_NOTES.items():
        lines += [f"/* {note.capitalize()}. */", f"#define {macro}_STATUS_{bit.name} {bit:#04x}u"]
    return [*lines, ""]
