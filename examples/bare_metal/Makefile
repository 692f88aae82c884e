# robotrl export RUN --out examples/bare_metal/policy.h, then `make run`.
CPU := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
WARNINGS := -Wall -Wextra -Wconversion -Werror

firmware.elf: main.c board.c board.h board.ld policy.h
	arm-none-eabi-gcc $(CPU) -std=c99 -O2 $(WARNINGS) -nostartfiles --specs=nano.specs -T board.ld main.c board.c -lm -o $@

.PHONY: run
run: firmware.elf
	qemu-system-arm -M mps2-an386 -display none -nic none -monitor none -serial stdio -semihosting -kernel $<
