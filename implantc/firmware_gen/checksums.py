"""Writes NAME_tables_intact, which finds any bit of the constant tables that has flipped."""

import zlib

from implantc.firmware_gen import text
from implantc.firmware_gen.c_file import CFile

NOTE = (
    "Returns 1 if the constant tables in flash have the CRC that they were built with. The "
    "self-test calls it, and so may you at any time."
)


def signature(prefix: str) -> str:
    return f"int {prefix}_tables_intact(void)"


def write_tables_check(file: CFile) -> list[str]:
    crc, lines = 0, ["uint32_t crc = 0xffffffffu;"]
    for symbol, values in file.table_values.items():
        crc = zlib.crc32(values.astype(values.dtype.newbyteorder("<")).tobytes(), crc)
        lines.append(f"crc = crc_of(crc, {symbol}, {values.size}u, {values.itemsize}u);")
    body = [*lines, f"return ~crc == {crc:#010x}u;"] if file.table_values else ["return 1;"]
    return [signature(file.prefix), *text.block("", body)]
