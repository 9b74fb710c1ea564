# Loaded space for a test to write new tables into.
	.section .room, "aR", @progbits
	.balign 8
	.zero 0x40000
	.section .note.GNU-stack, "", @progbits
