/* QEMU's mps2-an386. It has no robot: the sensors read zero, and actions go to the serial port. */
#include "board.h"

#include <stdint.h>

#define CLOCK_HZ 25000000u
#define CPACR (*(volatile uint32_t *)0xe000ed88)
#define SYSTICK ((volatile uint32_t *)0xe000e010)
#define UART ((volatile uint32_t *)0x40004000)

enum { SYSTICK_CONTROL, SYSTICK_RELOAD, SYSTICK_VALUE };
enum { UART_DATA, UART_STATE, UART_CONTROL, UART_DIVIDER = 4 };

extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

void board_start_ticks(unsigned rate_hz)
{
    SYSTICK[SYSTICK_RELOAD] = CLOCK_HZ / rate_hz - 1;
    SYSTICK[SYSTICK_VALUE] = 0;
    SYSTICK[SYSTICK_CONTROL] = 5; /* on, from the processor's clock */
}

void board_wait_for_tick(void)
{
    while (!(SYSTICK[SYSTICK_CONTROL] & 1u << 16)) {}
}

void board_read_sensors(float *obs, int count)
{
    while (count--) *obs++ = 0.0f;
}

int board_read_byte(void)
{
    return UART[UART_STATE] & 2 ? (int)(UART[UART_DATA] & 0xff) : -1;
}

void board_write_byte(int byte)
{
    while (UART[UART_STATE] & 1) {}
    UART[UART_DATA] = (uint8_t)byte;
}

void board_print(const char *text)
{
    while (*text) board_write_byte(*text++);
}

/* Prints thousandths, as printf would bring a heap with it. */
void board_drive(const float *action, int count)
{
    for (int i = 0; i < count; i++) {
        char text[12] = {0}, *first = text + sizeof text - 1;
        uint32_t size = (uint32_t)((action[i] < 0.0f ? -action[i] : action[i]) * 1000.0f + 0.5f);
        do *--first = (char)('0' + size % 10);
        while (size /= 10);
        board_print(action[i] < 0.0f ? " -" : " ");
        board_print(first);
    }
    board_print("\n");
}

/* Ends QEMU through semihosting. A real board would cut its motors here. */
static void halt(int failed)
{
    register uint32_t operation __asm__("r0") = 0x18, reason __asm__("r1") = failed ? 0x20023 : 0x20026;
    __asm__ volatile("bkpt 0xab" : : "r"(operation), "r"(reason));
}

static void fault(void)
{
    halt(1);
}

void reset(void)
{
    CPACR |= 0xfu << 20; /* the FPU is off after a reset */
    __asm__ volatile("dsb\nisb" ::: "memory");
    for (uint32_t *word = data_start; word < bss_end; word++) {
        *word = word < data_end ? data_image[word - data_start] : 0;
    }
    UART[UART_DIVIDER] = CLOCK_HZ / 115200;
    UART[UART_CONTROL] = 3; /* send and receive */
    (void)UART[UART_DATA]; /* until this is read, QEMU may hold back a host that began to send first */
    halt(main());
}

static __attribute__((section(".vectors"), used)) void (*const vectors[])(void) = {
    (void (*)(void))stack_top, reset, fault, fault, fault, fault, fault,
};
