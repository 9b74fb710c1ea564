# Ways of looking at one's own code, each hidden by an xor or a section's name. It is never run.
	.macro function name
	.p2align 4
	.type \name, @function
\name:
	.endm

	.globl main
function main
	push %rbx
	.rept 8
	call leaf
	.endr
	call framed
	pop %rbx
	ret
	.size main, .-main
function leaf
	lea 1000(%rdi), %eax
	ret
	.size leaf, .-leaf
function framed
	push %rbx
	mov $1, %eax
	pop %rbx
	ret
	.size framed, .-framed

function hashed
	mov $2, %eax
	ret
	.size hashed, .-hashed
function reader
	lea hashed(%rip), %rdi
	xor %r8, %rdi
	movzbl (%rdi), %eax
	ret
	.size reader, .-reader

# These have no size, so they stay.
function taker
	lea taker(%rip), %rax
	ret
function low
	ret
function inner
	mov $3, %eax
	ret
	.size inner, .-inner
function high
	ret
function ranger
	lea low(%rip), %rsi
	xor %r9, %rsi
	cmp %rsi, %rdi
	setae %al
	lea high(%rip), %rsi
	xor %r9, %rsi
	cmp %rsi, %rdi
	setb %cl
	ret
	.size ranger, .-ranger

function faulting
	mov $4, %eax
1:	mov (%rdi), %eax
2:	ret
	.size faulting, .-faulting
	.section .gotup, "a"
	.p2align 2
	.long 1b - ., 2b - .

	.section .note.GNU-stack, "", @progbits
