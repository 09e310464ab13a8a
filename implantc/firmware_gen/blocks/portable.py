"""A Scan's kernel in C."""

from collections.abc import Sequence

from implantc.firmware_gen import text
from implantc.firmware_gen.blocks.kernel import ScanKernel, split
from implantc.ir.filters import Measure, Statistic


def weighted_sum(name: str, terms: Sequence[str], weights: dict[str, int]) -> list[str]:
    """Declare the sum of some unsigned terms, and of values times their coefficients."""
    parts = {value: split(weight) for value, weight in weights.items()}
    total = " + ".join(terms)
    for value, (whole, _) in parts.items():
        product = f"{abs(whole)}u * " * (abs(whole) > 1) + f"(uint32_t){value}"
        total += f" {'-' if whole < 0 else '+'} {product}" * (whole != 0)
    total = total.removeprefix(" + ") if terms or not total.startswith(" - ") else f"0u{total}"
    products = [f"high_product({v}, {text.literal(f)})" for v, (_, f) in parts.items() if f]
    if not products:
        return [f"const int32_t {name} = to_signed({total});"]
    lines = [f"const uint32_t {name}_whole = {total or '0u'};"]
    if len(products) == 1:
        return [*lines, f"const int32_t {name} = to_signed({name}_whole + {products[0]});"]
    lines.append(f"const uint32_t {name}_parts = {' + '.join(products)};")
    return [*lines, f"const int32_t {name} = to_signed({name}_whole + {name}_parts);"]


def _magnitude(value: str, bits: int) -> str:
    return f"shifted_magnitude({value}, {bits})" if bits else f"magnitude_of({value})"


def _measure(measure: Measure, y: str, level: str) -> list[str]:
    """What one output adds to a measure's total, which is named for its statistic."""
    total, bits = measure.statistic, measure.bits
    match total:
        case Statistic.SUM:
            return [f"{total} += {y}{f' >> {bits}' * (bits > 0)};"]
        case Statistic.MAGNITUDE:
            return [f"{total} += {_magnitude(y + f' - {level}' * (level != '0'), bits)};"]
        case Statistic.LENGTH:
            return [f"{total} += {_magnitude('slope', bits)};"]
        case Statistic.POWER:
            return [f"{total} += square({y});"]
        case Statistic.ZERO_CROSSINGS:
            return [f"{total} += ({y} ^ y_1) < 0;"]
        case Statistic.TURNS:
            return [f"{total} += (slope ^ slope_1) < 0;"]
        case Statistic.CROSSINGS:
            below = [f"{total} += row >= wait;", f"wait = row + {measure.dead + 1};"]
            return text.block(f"if (RARELY({y} < {level}))", below)
    return [f"{total} = {y};"]


def _sample(kernel: ScanKernel) -> list[str]:
    scan, y = kernel.scan, "x"
    value = f"sample[row * {scan.width}]" + f" * {1 << scan.fraction_bits}" * (
        scan.fraction_bits > 0
    )
    lines = [f"const int32_t x = {value}{' - reference[row]' * ('reference' in kernel.types)};"]
    for k, each in enumerate(scan.filter.sections):
        scaled = f"(uint32_t)({y} >> {-each.shift})" if each.shift < 0 else f"(uint32_t){y}"
        scaled = f"({scaled} << {each.shift})" if each.shift > 0 else scaled
        w, y = f"w{k}", f"y{k}"
        lines += weighted_sum(w, [scaled], {f"{w}_1": each.a1, f"{w}_2": each.a2})
        lines += weighted_sum(y, [f"(uint32_t){w}"], {f"{w}_1": each.b1, f"{w}_2": each.b2})
        lines += [f"{w}_2 = {w}_1;", f"{w}_1 = {w};"]
    lines += [f"const int32_t slope = {y} - y_1;"] * ("y_1" in scan.memory)
    for measure in {each.statistic: each for each in scan.measures}.values():
        lines += _measure(measure, y, "level" if "levels" in kernel.types else "0")
    return lines + [f"y_1 = {y};", "slope_1 = slope;"] * ("y_1" in scan.memory)


def scan_in_c(kernel: ScanKernel) -> list[str]:
    scan, types, words = kernel.scan, kernel.types, len(kernel.scan.memory)
    column = "columns[channel]" if "columns" in types else "channel"
    before = [f"const {text.c_type(types['block'])} *sample = &block[{column}];"]
    before += ["const int32_t level = levels[channel];"] * ("levels" in types)
    after = []
    for word, name in enumerate(scan.memory):
        if name == "y_2":
            before.append(f"int32_t slope_1 = y_1 - memory[{word}];")
            after.append(f"memory[{word}] = y_1 - slope_1;")
            continue
        before.append(f"int32_t {name} = memory[{word}];")
        value = f"rectify(wait - {kernel.rows})" if name == "wait" else name
        after.append(f"memory[{word}] = {value};")
    for total in dict.fromkeys(each.statistic for each in scan.measures):
        before.append(f"{'uint64_t' if total is Statistic.POWER else 'int32_t'} {total} = 0;")
    for index, each in enumerate(scan.measures):
        is_power = each.statistic is Statistic.POWER
        value = f"narrowed_power(power, {each.bits})" if is_power else each.statistic
        after.append(f"out[{text.plus('channel', index * kernel.channels)}] = {value};")
    after += [f"memory += {words};"] * (words > 0)
    unrolling = kernel.tuning.unrolling(min(_unrolling(kernel), kernel.rows))
    rows = text.counted("row", kernel.rows, _sample(kernel))
    return text.counted("channel", kernel.channels, [*before, *unrolling, *rows, *after])


def _unrolling(kernel: ScanKernel) -> int:
    """Unrolled, a filter's past values change roles and need no moves."""
    sections = len(kernel.scan.filter.sections)
    if kernel.tuning.features.registers <= 8 and sections:  # where it would mostly add spills
        return 3 if "wait" in kernel.scan.memory else 1
    return 4 if sections > 1 else 8
