/* Runs the self-test on a board in QEMU under a rain of interrupts, and stands in for the run-time
 * libraries that compilers' flags call. It is itself compiled with -ffixed-r9 and no other flag. */
#include "selftest/decoder_selftest.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)

extern uint32_t static_base[], stack_top[];
register uint32_t *r9 __asm__("r9");

static volatile uint32_t interrupts, changes_of_r9;

static void call_host(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void say(const char *text)
{
    call_host(4, text);
}

static void stop(void)
{
    call_host(0x18, (void *)0x20026);
}

/* It also overwrites whatever lies below sp, and varies its period so as to land everywhere. */
static void tick(void)
{
    volatile uint32_t junk[16];
    for (uint32_t i = 0; i < 16; i++) {
        junk[i] = 0xDEADBEEF;
    }
    changes_of_r9 += r9 != static_base;
    SYST_RVR = 150 + (++interrupts * 37 & 127);
}

void reset(void)
{
    static decoder_state state;
    decoder_selftest_result result;
    r9 = static_base;
    CPACR = 0xF << 20;
    SYST_RVR = 150;
    SYST_CSR = 7;
    const int failed = decoder_selftest(&state, &result);
    SYST_CSR = 0;
    say(failed ? "wrong bits\n" : "right bits\n");
    say(interrupts > 20 * result.steps ? "interrupted\n" : "seldom interrupted\n");
    say(changes_of_r9 ? "r9 changed\n" : "r9 intact\n");
    stop();
}

static void fault(void)
{
    say("fault\n");
    stop();
}

__attribute__((section(".vectors"), used)) static const void *const vectors[16] = {
    stack_top, reset, fault, fault, [15] = tick};

uint32_t __stack_chk_guard = 0x5AFE57AC;
void __stack_chk_fail(void) __attribute__((alias("fault")));

/* A hook changes every register that a function may. */
static __attribute__((naked)) void hook(void)
{
    __asm__(".syntax unified; movs r0, #1; movs r1, #3; movs r2, #5; movs r3, #7; mov r12, r3; bx lr");
}
#define HOOK(name) void name(void) __attribute__((alias("hook")));
#define SIZED(access) HOOK(access##1_noabort) HOOK(access##2_noabort) HOOK(access##4_noabort) \
    HOOK(access##8_noabort) HOOK(access##N_noabort)
HOOK(__cyg_profile_func_enter) HOOK(__cyg_profile_func_exit) HOOK(__sanitizer_cov_trace_pc)
HOOK(mcount) SIZED(__asan_load) SIZED(__asan_store) HOOK(__asan_handle_no_return)
HOOK(llvm_gcov_init) HOOK(llvm_gcda_start_file) HOOK(llvm_gcda_emit_function) HOOK(llvm_gcda_end_file)
HOOK(llvm_gcda_emit_arcs) HOOK(llvm_gcda_summary_info) HOOK(__aeabi_memclr8)

/* The caller has pushed lr, and every other register must be kept. */
__attribute__((naked)) void __gnu_mcount_nc(void)
{
    __asm__("push {r0, lr}; ldr r0, [sp, #8]; mov lr, r0; ldr r0, [sp, #4]; str r0, [sp, #8];"
            "pop {r0}; add sp, #4; pop {pc}");
}
