/* Nothing in the guest unwinds a stack, and glibc's tables for that take 70 KB. */
SECTIONS { /DISCARD/ : { *(.eh_frame .gcc_except_table .gcc_except_table.*) } } INSERT AFTER .rodata;
