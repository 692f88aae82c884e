/* The harness comes first in flash and last in RAM, so the rest is the policy and the library code that it needs. */
MEMORY {
    FLASH (rx) : ORIGIN = flash_start, LENGTH = 4M
    RAM (rw) : ORIGIN = ram_start, LENGTH = 3M
    STACK (rw) : ORIGIN = ram_start + 3M, LENGTH = 1M
}
ENTRY(reset)
SECTIONS {
    .text : {
        KEEP(*(.vectors))
        harness.o(.text* .rodata*)
        . = ALIGN(16);
        policy_flash = .;
        *(.text* .rodata* .srodata*)
        . = ALIGN(4);
    } > FLASH
    .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    flash_end = data_image + SIZEOF(.data);
    .bss : {
        *(EXCLUDE_FILE(harness.o) .bss*)
        . = ALIGN(4);
        policy_ram_end = .;
        harness.o(.bss*)
        . = ALIGN(4);
        bss_end = .;
    } > RAM
    stack_limit = ORIGIN(STACK);
    stack_top = ORIGIN(STACK) + LENGTH(STACK);
    /DISCARD/ : { *(.ARM.exidx* .eh_frame*) }
}
