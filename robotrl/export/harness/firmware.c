/* Firmware for QEMU. Answers requests through semihosting, and at their end says what they cost. */
#include "board.h"
#include "record.h"

#define PAINT 0xa5c3e187u

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18 };
enum { MODE_READ = 0, MODE_WRITE = 4, EXIT_DONE = 0x20026, EXIT_FAULT = 0x20023 };

extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_limit[];

static uint32_t call_sp;

/* Its block is static, so that only the policy leaves marks below call_sp. */
INLINE uint32_t request(uint32_t operation, uint32_t a, uint32_t b, uint32_t c)
{
    static volatile uint32_t block[3];
    block[0] = a, block[1] = b, block[2] = c;
    return semihost(operation, block);
}

INLINE int transfer(uint32_t operation, uint32_t file, void *data, uint32_t size)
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
    __asm__(RETURN);
}

/* 20,001 instructions more than `empty`. */
static __attribute__((naked)) void known_loop(const float *obs, float *action, float *state)
{
    __asm__(KNOWN_LOOP);
}

static __attribute__((noipa)) uint32_t ticks(void (*function)(const float *, float *, float *))
{
    uint32_t before;
    __asm__ volatile(COPY_SP : "=r"(call_sp));
    before = now();
    function(ARGUMENTS);
    return now() - before;
}

static __attribute__((noinline)) void serve(void)
{
    static struct { uint32_t empty, loop, slowest, slowest_index, stack_bytes; } cost;
    const uint32_t in = request(SYS_OPEN, (uint32_t)":tt", MODE_READ, 3);
    const uint32_t out = request(SYS_OPEN, (uint32_t)":tt", MODE_WRITE, 3);
    volatile uint32_t *word;
    uint32_t index;
    cost.empty = ticks(empty);
    cost.loop = ticks(known_loop);
    for (word = stack_limit; (uint32_t)word < call_sp; word++) *word = PAINT;
    for (index = 0; transfer(SYS_READ, in, REQUEST, REQUEST_BYTES); index++) {
        uint32_t taken;
        next_logit = FIRST_LOGIT;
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
    start_board();
    for (word = data_start; word < bss_end; word++) *word = word < data_end ? data_image[word - data_start] : 0;
    serve();
    semihost(SYS_EXIT, (void *)EXIT_DONE);
}

void fault(void)
{
    semihost(SYS_EXIT, (void *)EXIT_FAULT);
}
