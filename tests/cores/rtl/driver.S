// Makes each call of the list at CALLS (function, a0, a1, a2; a zero ends it) between two marks.
// The no-ops let the pipeline drain, so that the calls do not affect each other.
#define CALLS 0xF1000000
#define STACK 0xF0800000
#define MARK -16
#define EXIT -12

    .option norvc
    .globl start, empty
start:
    li sp, STACK
    li s0, CALLS
1:  lw s1, 0(s0)
    beqz s1, 2f
    lw a0, 4(s0)
    lw a1, 8(s0)
    lw a2, 12(s0)
    addi s0, s0, 16
    sw zero, MARK(zero)
    nop; nop; nop
    jalr s1
    nop; nop; nop
    sw zero, MARK(zero)
    j 1b
2:  sw zero, EXIT(zero)
    j 2b
empty:
    ret
