"""Stops the compilation if a flag reserves a register that the assembly uses.

No macro shows -ffixed-r9, and a compiler does not read a naked function. It does know which
registers it may hand out: an empty statement that asks for three of the six high registers, and
rules out r11, r12 and lr, compiles only if r8, r9 and r10 are all free. r11 is left out because it
may be the frame pointer, which the assembly saves and restores like any other.
"""

from implantc.firmware_gen import text

# Compilers quote the line of an error, so the remedy stands on it.
REMEDY = "/* A flag reserves r8, r9 or r10. Add -DIMPLANTC_PORTABLE, for plain C. */"


def register_check(symbol: str, guard: str) -> list[str]:
    body = [
        "register uint32_t r8, r9, r10;",
        f'__asm__ volatile("" {REMEDY}',
        f'{text.INDENT}: "=h"(r8), "=h"(r9), "=h"(r10) : : "r11", "r12", "lr");',
    ]
    return [
        *text.comment(
            "Never called. It fails to compile under a flag such as -ffixed-r9, because interrupts "
            "would see the assembly's values in that register."
        ),
        f"#if {guard} && (defined(__thumb2__) || defined(__clang__) || __GNUC__ >= 8)",
        "#if !defined(__thumb2__) && !defined(__clang__)",
        "/* At -Os, gcc itself reserves them on a small core. No instruction comes of this. */",
        'ASSEMBLY __attribute__((used, no_reorder, target("arch=armv8-m.main")))',
        "#else",
        "static __attribute__((used))",
        "#endif",
        f"void {symbol}(void)",
        *text.block("", body),
        "#endif",
        "",
    ]
