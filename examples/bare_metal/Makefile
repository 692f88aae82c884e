# Each program needs its header here first, and runs in QEMU:
#   make run      robotrl export RUN --out examples/bare_metal/policy.h
#   make learn    robotrl export RUN --learn --out examples/bare_metal/learner.h
#   make stream   robotrl export --client --out examples/bare_metal/robotrl_client.h
CPU := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16
WARNINGS := -Wall -Wextra -Wconversion -Werror
QEMU := qemu-system-arm -M mps2-an386 -display none -nic none -monitor none -semihosting
PORT := 5600

%.elf: %.c board.c board.h board.ld pendulum.h
	arm-none-eabi-gcc $(CPU) -std=gnu99 -O2 $(WARNINGS) $(CFLAGS) -nostartfiles --specs=nano.specs -T board.ld $< board.c -lm -o $@

main.elf: policy.h
learn.elf: learner.h
stream.elf: robotrl_client.h

.PHONY: run learn stream
run: main.elf
	$(QEMU) -serial stdio -kernel $<

learn: learn.elf
	$(QEMU) -serial stdio -kernel $<

stream: stream.elf
	$(QEMU) -serial tcp:127.0.0.1:$(PORT),server,nowait,nodelay -kernel $<
