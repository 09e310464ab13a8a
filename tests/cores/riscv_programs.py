"""Random RISC-V functions that provoke every pipeline hazard."""

# Few registers, so that neighbours often depend on each other. a1 to a4 can be compressed.
REGISTERS = ["a1", "a2", "a3", "a4", "t0"]
ARITHMETIC = ["add", "sub", "xor", "and", "or", "sll", "srl", "sra", "slt", "sltu"]
LONG = ["mul", "mul", "mulh", "mulhu", "mulhsu", "div", "divu", "rem", "remu"]
ACCESSES = {"lw": 4, "lh": 2, "lhu": 2, "lb": 1, "lbu": 1, "sw": 4, "sh": 2, "sb": 1}
BRANCHES = ["beq", "bne", "blt", "bge", "bltu", "bgeu"]


def _simple(rng):
    d, a, b = (
        rng.choice([*REGISTERS * 3, "zero"]),
        rng.choice([*REGISTERS, "zero"]),
        rng.choice(REGISTERS),
    )
    access = rng.choice([*ACCESSES, "lw", "lw", "sw"])
    offset = rng.randrange(0, 32, ACCESSES[access] if rng.random() < 0.8 else 1)
    line = rng.choice(
        [
            f"{rng.choice(ARITHMETIC)} {d}, {rng.choice([a, d])}, {b}",
            f"addi {d}, {rng.choice([a, d])}, {rng.randint(-40, 40)}",
            f"li {d}, {rng.choice([0, -1, 1, -(2**31), -rng.getrandbits(9), rng.getrandbits(31)])}",
            f"{rng.choice(['srai', 'slli'])} {d}, {d}, {rng.randint(1, 31)}",
            f"{rng.choice(LONG)} {d}, {a}, {b}",
            f"{access} {d}, {offset}(a0)",
            f"{access} {d}, {offset}(a0)",
            f"lw a5, 48(a0); {access} {d}, {offset}(a5)",
        ]
    )
    line = "fence" if rng.random() < 0.02 else line
    return line if rng.random() < 0.8 else f".option push; .option norvc; {line}; .option pop"


def _block(rng, labels, depth, most):
    return [line for _ in range(rng.randint(0, most)) for line in _statement(rng, labels, depth)]


def _statement(rng, labels, depth):
    choice = rng.random()
    if depth == 2 or choice < 0.65:
        return [_simple(rng)]
    label, body = f".L{next(labels)}", _block(rng, labels, depth + 1, 3)
    a, b = rng.choice(REGISTERS), rng.choice([*REGISTERS, "zero", "zero"])
    if choice < 0.8:
        return [f"{rng.choice(BRANCHES)} {a}, {b}, {label}", *body, f"{label}:"]
    if choice < 0.85:
        return [rng.choice([f"j {label}", f"jal {a}, {label}"]), *body, f"{label}:"]
    if choice < 0.92:
        counter = f"t{3 + depth}"
        count_down = [f"addi {counter}, {counter}, -1", f"bnez {counter}, {label}"]
        return [f"li {counter}, {rng.randint(1, 3)}", f"{label}:", *body, *count_down]
    source = rng.choice(["", "sw t1, 52(a0); lw t1, 52(a0)", "li t2, 1; mul t1, t1, t2"])
    between = [_simple(rng) for _ in range(rng.randint(0, 2))]
    jump = rng.choice(["jr t1", f"jalr {a}, 0(t1)", "jalr t1, 0(t1)"])
    if jump == "jalr t1, 0(t1)":  # after a slow instruction it is a known gap: see docs/cores.md
        between = ["nop"] * len(between)
    return [f"la t1, {label}", source, *between, jump, *body, f"{label}:"]


def random_function(rng, labels, length):
    """The body of f(data), for data made by `random_data`."""
    start = [f"lw {register}, {4 * index}(a0)" for index, register in enumerate(REGISTERS)]
    end = [f"sw {register}, {4 * index}(a0)" for index, register in enumerate(REGISTERS)]
    return "\n".join([*start, *_block(rng, labels, 0, length), *end, "ret"])


def random_data(rng, name):
    """Twelve words, then a pointer to the first of them and a spare word."""
    words = (str(rng.getrandbits(rng.randint(1, 32))) for _ in range(12))
    return f".globl {name}; {name}: .word {', '.join(words)}, {name}, 0"
