/* What differs between QEMU's boards: the start, a call to the host, a timer, and a loop of known length. */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

extern uint32_t stack_top[];
void reset(void);
void fault(void);

#ifdef __riscv

#define CSR(text) ".option push\n.option arch, +zicsr\n" text "\n.option pop\n"
#define RETURN "ret"
#define KNOWN_LOOP "lui a0, 2\n addi a0, a0, 1807\n 1: addi a0, a0, -1\n bnez a0, 1b\n nop\n ret"
#define COPY_SP "mv %0, sp"

__asm__(".section .vectors, \"ax\"\n la sp, stack_top\n la t0, 1f\n" CSR("csrw mtvec, t0")
        "j reset\n .balign 4\n 1: j fault\n .text");

INLINE uint32_t semihost(uint32_t operation, const volatile void *argument)
{
    register uint32_t a0 __asm__("a0") = operation;
    register const volatile void *a1 __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n.option pop"
                     : "+r"(a0) : "r"(a1) : "memory");
    return a0;
}

INLINE void start_board(void) {}

/* QEMU counts nanoseconds here, 128 for each instruction. */
INLINE uint32_t now(void)
{
    uint32_t low, high;
    __asm__ volatile(CSR("csrr %1, minstreth\n csrr %0, minstret") : "=r"(low), "=r"(high));
    return high << 25 | low >> 7;
}

/* There is no C library here. Newton's method in doubles is exact to a float's last place. */
float sqrtf(float x)
{
    union { float value; uint32_t bits; } guess = {x};
    double root;
    guess.bits = (guess.bits >> 1) + 0x1fc00000u;
    root = guess.value;
    for (int i = 0; i < 5; i++) root = 0.5 * (root + x / root);
    return x - x == 0 ? (float)root : x;
}

#else

#define RETURN "bx lr"
#define KNOWN_LOOP ".syntax unified\n ldr r0, =10000\n 1: subs r0, #1\n bne 1b\n bx lr\n .ltorg"
#define COPY_SP "mov %0, sp"
#define REGISTER(address) (*(volatile uint32_t *)(address))

static __attribute__((section(".vectors"), used)) void (*const vectors[])(void) = {
    (void (*)(void))stack_top, reset, fault, fault, fault, fault, fault,
};

INLINE uint32_t semihost(uint32_t operation, const volatile void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const volatile void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

/* Both use a timer of 32 bits. SysTick's 24 would wrap within a large policy. */
#ifdef __ARM_FP

INLINE void start_board(void)
{
    REGISTER(0xe000ed88) |= 0xfu << 20; /* the FPU */
    __asm__ volatile("dsb\nisb" ::: "memory");
    REGISTER(0x40000008) = REGISTER(0x40000004) = UINT32_MAX; /* reload and value */
    REGISTER(0x40000000) = 1;
}

INLINE uint32_t now(void)
{
    return ~REGISTER(0x40000004);
}

#else

INLINE void start_board(void)
{
    REGISTER(0x40008508) = 3; /* 32 bits */
    REGISTER(0x40008510) = 0; /* no prescaler */
    REGISTER(0x40008000) = 1;
}

INLINE uint32_t now(void)
{
    REGISTER(0x40008040) = 1; /* capture */
    return REGISTER(0x40008540);
}

#endif
#endif
