/* What the control loop needs from a board. board.c has it for QEMU's mps2-an386. */
#ifndef BOARD_H
#define BOARD_H

void board_start_ticks(unsigned rate_hz);
void board_wait_for_tick(void);
void board_read_sensors(float *obs, int count);
void board_drive(const float *action, int count);
void board_print(const char *text);
/* The serial line. Reading gives -1 if no byte has come. */
int board_read_byte(void);
void board_write_byte(int byte);

#endif
