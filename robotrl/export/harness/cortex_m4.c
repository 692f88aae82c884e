/* Firmware for QEMU's mps2-an386. Answers requests through semihosting, and at their end says what they cost. */
#include <stdint.h>

#include "record.h"

#define CPACR (*(volatile uint32_t *)0xe000ed88)
/* The board's timer counts down in 32 bits. SysTick's 24 would wrap within a large policy. */
#define TIMER ((volatile uint32_t *)0x40000000)
#define PAINT 0xa5c3e187u

enum { CONTROL, VALUE, RELOAD };
enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18 };
enum { MODE_READ = 0, MODE_WRITE = 4, EXIT_DONE = 0x20026, EXIT_FAULT = 0x20023 };

extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_limit[], stack_top[];

static uint32_t call_sp;

static inline __attribute__((always_inline)) uint32_t semihost(uint32_t operation, const volatile void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const volatile void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

/* Its block is static, so that only the policy leaves marks below call_sp. */
static inline __attribute__((always_inline)) uint32_t request(uint32_t operation, uint32_t a, uint32_t b, uint32_t c)
{
    static volatile uint32_t block[3];
    block[0] = a, block[1] = b, block[2] = c;
    return semihost(operation, block);
}

static inline __attribute__((always_inline)) int transfer(uint32_t operation, uint32_t file, void *data, uint32_t size)
{
    uint32_t left = size;
    while (left) {
        const uint32_t still = request(operation, file, (uint32_t)data + size - left, left);
        if (still >= left) return 0;
        left = still;
    }
    return 1;
}

static __attribute__((naked)) void empty(const float *obs, float *action, float *state)
{
    __asm__("bx lr");
}

/* 20,001 instructions more than `empty`. */
static __attribute__((naked)) void known_loop(const float *obs, float *action, float *state)
{
    __asm__("movw r0, #10000\n1: subs r0, #1\nbne 1b\nbx lr");
}

static __attribute__((noipa)) uint32_t ticks(void (*function)(const float *, float *, float *))
{
    uint32_t before;
    __asm__ volatile("mov %0, sp" : "=r"(call_sp));
    before = TIMER[VALUE];
    function(ARGUMENTS);
    return before - TIMER[VALUE];
}

static __attribute__((noinline)) void serve(void)
{
    static struct { uint32_t empty, loop, slowest, slowest_index, stack_bytes; } cost;
    const uint32_t in = request(SYS_OPEN, (uint32_t)":tt", MODE_READ, 3);
    const uint32_t out = request(SYS_OPEN, (uint32_t)":tt", MODE_WRITE, 3);
    volatile uint32_t *word;
    uint32_t index;
    TIMER[RELOAD] = TIMER[VALUE] = UINT32_MAX;
    TIMER[CONTROL] = 1;
    cost.empty = ticks(empty);
    cost.loop = ticks(known_loop);
    for (word = stack_limit; (uint32_t)word < call_sp; word++) *word = PAINT;
    for (index = 0; transfer(SYS_READ, in, REQUEST, REQUEST_BYTES); index++) {
        uint32_t taken;
        next_logit = FIRST_LOGIT;
        TIMER[VALUE] = UINT32_MAX;
        taken = ticks(callpolicy);
        if (taken > cost.slowest) cost.slowest = taken, cost.slowest_index = index;
        transfer(SYS_WRITE, out, REPLY, REPLY_BYTES);
    }
    for (word = stack_limit; (uint32_t)word < call_sp && *word == PAINT; word++) {}
    cost.stack_bytes = call_sp - (uint32_t)word;
    transfer(SYS_WRITE, out, &cost, sizeof cost);
}

void reset(void)
{
    volatile uint32_t *word;
    CPACR |= 0xfu << 20;
    __asm__ volatile("dsb\nisb" ::: "memory");
    for (word = data_start; word < bss_end; word++) *word = word < data_end ? data_image[word - data_start] : 0;
    serve();
    semihost(SYS_EXIT, (void *)EXIT_DONE);
}

static void fault(void)
{
    semihost(SYS_EXIT, (void *)EXIT_FAULT);
}

static __attribute__((section(".vectors"), used)) void (*const vectors[])(void) = {
    (void (*)(void))stack_top, reset, fault, fault, fault, fault, fault,
};
