/* Loops that compilers turn into Helium code, and kernels in its intrinsics. It follows workout.c. */
#include <arm_mve.h>

#define KERNEL static __attribute__((noinline)) void
#define ROUNDS 40

static union { int8_t b[512]; uint8_t u[512]; int16_t h[256]; int32_t w[128]; } in, out;
uint32_t results[ROUNDS * 16];
const uint32_t results_bytes = sizeof results;

KERNEL dots(int n)
{
    int32_t bytes = 0, distance = 0;
    int64_t halves = 0;
    for (int i = 0; i < n; i++) bytes += in.b[i] * in.b[i + 99];
    for (int i = 0; i < n; i++) halves += in.h[i] * in.h[i + 77];
    for (int i = 0; i < n; i++) distance += __builtin_abs(in.u[i] - in.u[i + 50]);
    out.w[0] = bytes, out.w[1] = halves >> (n & 31), out.w[2] = halves >> 9, out.w[3] = distance;
}

KERNEL clips(int n)
{
    for (int i = 0; i < n; i++) {
        int32_t value = (in.h[i] * 77 + in.b[i] + 64) >> 7;
        out.h[i] = value > 3000 ? 3000 : value < -200 ? -200 : value;
    }
}

KERNEL spikes(int n)
{
    int16_t most = 0;
    for (int i = 0; i < n; i++) {
        if (in.h[i] > 1000) out.u[i] = in.u[i] + 1;
        most = in.h[i] > most ? in.h[i] : most;
    }
    out.h[200] = most;
}

KERNEL shuffles(int n)
{
    for (int i = 0; i < n; i++) out.h[i] = in.h[2 * i] - in.h[2 * i + 1];
    for (int i = 0; i < n / 2; i++) out.w[i + 60] = in.w[in.u[i] & 127] + i;
    for (int i = 0; i < n; i++) out.u[4 * i] ^= in.u[4 * i + 3] + in.u[4 * i + 1];
}

KERNEL requantize(int n)
{
    for (int i = 0; i < n; i += 4) {
        mve_pred16_t left = vctp32q(n - i);
        int32x4_t value = vqrdmulhq_n_s32(vldrwq_z_s32(in.w + i, left), in.w[127]);
        value = vminq_s32(vrshlq_n_s32(value, -20 - (n & 3)), vdupq_n_s32(127));
        vstrbq_p_s32(out.b + i, value, left);
    }
}

KERNEL look_up(int n)
{
    uint16x8_t index = vshrq_n_u16(vld1q_u16((uint16_t *)in.h + n), 8);
    int16x8_t value = vldrhq_gather_shifted_offset_s16(in.h, index);
    vst1q_s16(out.h, vpselq_s16(value, vqabsq_s16(value), vcmpgtq_n_s16(value, -9000)));
}

void work(void)
{
    static void (*const kernels[])(int) = {dots, clips, spikes, shuffles, requantize, look_up};
    static void (*const workouts[])(uint32_t *) = {
        (void *)products, (void *)long_arithmetic, (void *)switches, (void *)structures, (void *)calls};
    uint32_t random = 1, *result = results;
    for (int round = 0; round < ROUNDS; round++) {
        for (int each = 0; each < 11; each++) {
            for (int i = 0; i < 512; i++) in.u[i] = (random = random * 1664525 + 1013904223) >> 24;
            if (each < 6) kernels[each](round * round % 101);
            else workouts[each - 6]((uint32_t *)in.w);
            for (int i = 0; i < 128; i++) *result = *result * 31 + out.w[i] + in.w[i];
            result++;
        }
    }
}
