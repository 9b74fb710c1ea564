# Each function moves as it stands. The tests replace one instruction, and so make it depend on its layout.
	.macro function name
	.globl \name
	.type \name, @function
\name:
	.endm

	function main
	xor %eax, %eax
	ret
	.size main, .-main

	function switcher
	lea cases(%rip), %rdx
	movslq (%rdx,%rdi,4), %rax
	add %rdx, %rax
	jmp *%rax
1:	ret
2:	test %rcx, 0x11(%rsi)
	ret
	.size switcher, .-switcher

	function jumper
	lea labels(%rip), %rdx
	mov (%rdx,%rdi,8), %rax
	test %rcx, %rax
	mov %rax, (%rsi)
	jmp *%rax
3:	mov 8(%rsi), %r8
	test %rcx, %r8
	mov %r8, -16(%rsp)
	jmp *-16(%rsp)
4:	ret
	.size jumper, .-jumper

	function returner
	movabs $0, %rax
	movabs $0, %rcx
	call main
5:	mov -8(%rsp), %r9
	lea 5b(%rip), %r10
	test %r10, %r9
	jmp *%r10
	.size returner, .-returner

	function resumer
	movabs $0, %rcx
	lea 9f(%rip), %rax
	mov %rax, (%rdi)
	mov %rax, %r11
	jmp *%r11
9:	ret
	.size resumer, .-resumer

	function asker
	movabs $0, %rcx
	lea 6f(%rip), %rbx
	mov %rbx, %rdi
	call main
	mov %rbx, %r10
	nop
	jmp *%r10
6:	ret
	.size asker, .-asker

	function hash
	xor %ebx, %ebx
	xor %ebp, %ebp
	cmc
	.size hash, .-hash

	function hashed
	ret
	.size hashed, .-hashed

	.section .rodata
# This distance pins the function's address, so that it gets a forwarding jump.
	.quad hash-.
cases:	.long 1b-cases, 2b-cases, 0
	.data
labels:	.quad 3b, 4b
	.section .note.GNU-stack, "", @progbits
