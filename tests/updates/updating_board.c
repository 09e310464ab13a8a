/* A board that decodes, is offered many bad blobs between bins, and then takes a good one.
 * data.h defines first, second, foreign, inputs, BINS and the outputs that are expected. */
#include "decoder.h"
#include "data.h"

#define WORDS (DECODER_PARAMETERS_BYTES / 4u)

void console_write(const char *text);

static decoder_state state;
static const decoder_parameters *active;
static uint32_t received[WORDS + 1], bin, seed = 1;
static int failures;

static uint32_t draw(uint32_t below)
{
    seed = seed * 1664525u + 1013904223u;
    return (seed >> 8) % below;
}

static void expect(int is_true, const char *complaint)
{
    if (!is_true && failures++ < 5) {
        console_write(complaint);
    }
}

static void decode(uint32_t until)
{
    for (; bin < until; bin++) {
        int16_t out[DECODER_OUTPUTS];
        decoder_step(&state, &inputs[bin * DECODER_INPUTS], out, active);
        for (uint32_t i = 0; i < DECODER_OUTPUTS; i++) {
            expect(out[i] == outputs[bin * DECODER_OUTPUTS + i], "wrong bits\n");
        }
    }
}

static uint8_t *receive(void)
{
    for (uint32_t i = 0; i < WORDS; i++) {
        ((volatile uint32_t *)received)[i] = second[i];
    }
    return (uint8_t *)received;
}

static int refused(const void *blob, uint32_t bytes)
{
    const decoder_parameters *before = active;
    const int reason = decoder_load(&active, blob, bytes);
    expect(reason != 0 && active == before, "took a bad blob\n");
    return reason;
}

static void offer_bad_blobs(void)
{
    uint8_t *bytes = receive();
    for (uint32_t length = 0; length <= sizeof received; length++) {
        if (length != sizeof second) {
            expect(refused(bytes, length) == DECODER_LOAD_WRONG_SIZE, "size\n");
        }
    }
    for (uint32_t place = 0; place < sizeof second; place++) {
        const uint8_t bit = (uint8_t)(1u << draw(8));
        bytes[place] ^= bit;
        refused(bytes, sizeof second);
        bytes[place] ^= bit;
    }
    for (uint32_t trial = 0; trial < 100; trial++) { /* noise, erased flash, or half of the old */
        const uint32_t start = draw(16), stop = 17 + draw(WORDS - 17);
        bytes = receive();
        for (uint32_t i = trial % 2 ? start : stop; i < (trial % 2 ? stop : WORDS); i++) {
            received[i] = trial % 3 == 0 ? draw(1u << 24) : trial % 3 == 1 ? 0xffffffffu : first[i];
        }
        if (trial % 3 != 2 || trial % 2 == 0) {
            refused(bytes, sizeof second);
        }
    }
    expect(refused(foreign, sizeof foreign) == DECODER_LOAD_FOREIGN, "foreign\n");
    expect(refused(inputs, sizeof second) != DECODER_LOAD_DAMAGED, "no blob\n");
    expect(refused(0, sizeof second) == DECODER_LOAD_MISALIGNED, "null\n");
    expect(refused(bytes + 2, sizeof second) == DECODER_LOAD_MISALIGNED, "misaligned\n");
}

int main(void)
{
    expect(decoder_load(&active, first, sizeof first) == 0, "refused the first\n");
    decoder_reset(&state, active);
    decode(BINS / 4);
    offer_bad_blobs();
    decode(BINS / 2);
    expect(decoder_load(&active, receive(), sizeof second) == 0, "refused the second\n");
    decode(3 * BINS / 4);
    decoder_reset(&state, active);
    decode(BINS);
    console_write(failures ? "FAIL\n" : "PASS\n");
    return failures;
}
