# Passes a function's address to one that reads it, as the large code model does. An xor hides that. It is never run.
	.globl main
	.type main, @function
main:
	movabs $hashed, %rdi
	xor %r8, %rdi
	movabs $reader, %rax
	jmp *%rax
	.size main, .-main

	.p2align 4
	.type hashed, @function
hashed:
	mov $2, %eax
	ret
	.size hashed, .-hashed

	.p2align 4
	.type reader, @function
reader:
	movzbl (%rdi), %eax
	xor $3, %eax
	ret
	.size reader, .-reader

	.section .note.GNU-stack, "", @progbits
