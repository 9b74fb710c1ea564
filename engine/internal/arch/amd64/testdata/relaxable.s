# Each use of the GOT that a linker may rewrite.
	.text
	.globl _start
_start:
	mov target@GOTPCREL(%rip), %rax
	mov target@GOTPCREL(%rip), %r9
	add target@GOTPCREL(%rip), %rcx
	cmp target@GOTPCREL(%rip), %r10
	test %rdx, target@GOTPCREL(%rip)
	call *target@GOTPCREL(%rip)
	jmp *target@GOTPCREL(%rip)
target:
	ret
	.section .note.GNU-stack, "", @progbits
