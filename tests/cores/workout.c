/* Functions that make compilers use much of an instruction set and of their runtime libraries:
   jump tables, literal pools, 64-bit and floating-point arithmetic, recursion and block copies.
   Each mixes the 64 words that it is given, and returns a checksum. */
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#define WORDS 64
#define NOINLINE __attribute__((noinline))

uint32_t history[8];
uint32_t seed = 0x9E3779B9u;
static const int16_t curve[8] = {-32768, -9000, -512, -1, 0, 77, 12345, 32767};

static int32_t clamp(int64_t value, int32_t lowest, int32_t highest) {
    return value < lowest ? lowest : value > highest ? highest : (int32_t)value;
}

uint32_t products(uint32_t *words) {
    const int8_t *weights = (const int8_t *)words;
    int16_t state[24];
    for (int i = 0; i < 24; i++) state[i] = (int16_t)(words[i + 32] >> 7);
    for (int row = 0; row < 5; row++) {
        int32_t sum = curve[words[row] & 7];
        int64_t wide = 0;
        for (int i = 0; i < 24; i++) sum += weights[24 * row + i] * state[i];
        for (int i = 0; i < 24; i++) wide += (int64_t)state[i] * (int32_t)words[i];
        state[row] = (int16_t)clamp(sum >> 6, -32768, 32767);
        words[40 + row] = (uint32_t)clamp(wide >> 17, 0, 255) + (uint32_t)state[row];
    }
    return words[44];
}

uint32_t long_arithmetic(uint32_t *words) {
    uint64_t total = seed;
    for (int i = 0; i + 3 < WORDS; i += 4) {
        uint64_t a = (uint64_t)words[i] << 32 | words[i + 1];
        uint32_t divisor = words[i + 2] >> (words[i + 3] & 31) | 2;
        total = total * a + a / divisor + (uint64_t)((int64_t)a % (int64_t)divisor);
        total ^= a >> (i & 63) | (uint64_t)((int64_t)total >> (words[i] & 63));
        words[i] = words[i + 1] % divisor + (uint32_t)((int32_t)words[i] / (int32_t)(divisor & ~1u));
    }
    return seed = (uint32_t)(total ^ total >> 32);
}

uint32_t switches(uint32_t *words) {
    uint32_t value = 1;
    for (int i = 0; i < WORDS; i++) {
        switch (words[i] % 13) {
        case 0: value += words[i] >> 3; break;
        case 1: value ^= __builtin_bswap32(words[i]); break;
        case 2: value = value << 7 | value >> 25; break;
        case 3: value *= 0x01000193u; break;
        case 4: value -= (uint32_t)__builtin_clz(words[i] | 1); break;
        case 5: value += (uint32_t)__builtin_ctz(words[i] | 0x8000); break;
        case 6: history[i & 7] += value; break;
        case 7: value += (uint32_t)__builtin_popcount(words[i]); /* falls through */
        case 8: value = (uint32_t)(int8_t)value * (uint16_t)words[i]; break;
        case 9: words[i] = ~value; break;
        case 11: value |= __builtin_bswap16((uint16_t)words[i]); break;
        default: value += history[value & 7];
        }
    }
    return value;
}

struct __attribute__((packed)) packet {
    uint8_t tag;
    uint32_t stamp;
    int16_t sample;
    int32_t gain : 11;
    uint32_t channel : 9;
};
struct block { uint32_t words[13]; };

uint32_t structures(uint32_t *words) {
    struct packet *packets = (struct packet *)words;
    for (int i = 1; i < 20; i++) {
        packets[i].stamp += packets[i - 1].stamp ^ (uint32_t)(packets[i].gain * packets[i].sample);
        packets[i].gain = packets[i - 1].sample >> 5;
        packets[i].channel += packets[i].tag;
    }
    struct block *blocks = (struct block *)words, spare = blocks[0];
    blocks[0] = blocks[words[60] % 3 + 1];
    blocks[3] = spare;
    __builtin_memmove((char *)words + 3, (char *)words + 10, words[61] & 127);
    return words[5];
}

NOINLINE static int below(uint32_t a, uint32_t b) { return (int32_t)a < (int32_t)b; }
NOINLINE static int above(uint32_t a, uint32_t b) { return a > b; }

NOINLINE static void sort(uint32_t *words, int count, int (*precedes)(uint32_t, uint32_t)) {
    if (count < 2) return;
    uint32_t spare[count], pivot = words[0];
    int low = 0, high = count;
    for (int i = 1; i < count; i++) spare[precedes(words[i], pivot) ? low++ : --high] = words[i];
    spare[low] = pivot;
    for (int i = 0; i < count; i++) words[i] = spare[i];
    sort(words, low, precedes);
    sort(words + high, count - high, precedes);
}

NOINLINE static uint32_t add_up(int count, ...) {
    va_list values;
    va_start(values, count);
    uint32_t total = 0;
    while (count--) total = 3 * total + va_arg(values, uint32_t);
    va_end(values);
    return total;
}

uint32_t calls(uint32_t *words) {
    sort(words, 40, words[63] & 1 ? below : above);
    return add_up(9, words[0], words[1], words[2], words[3], words[4], words[5], words[6], 7u, 8u);
}

uint32_t floats(uint32_t *words) {
    float state = 0.25f;
    double total = 0;
    for (int i = 0; i < WORDS; i += 2) {
        float x = (float)(int32_t)words[i] / 65536.0f, y = (float)(words[i + 1] >> 12) * 1e-5f;
        state = 0.9f * state - x * y / (1.0f + __builtin_fabsf(x));
        total += state > y ? (double)state * 1.5 : -(double)y / 3.0;
        words[i] = (uint32_t)(int32_t)(state * 256.0f);
        __builtin_memcpy(&words[i + 1], &state, sizeof state);
    }
    return (uint32_t)(int32_t)total;
}
