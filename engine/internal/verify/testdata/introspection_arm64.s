// The large code model's ways of looking at one's own code, each hidden by an eor. It is never run.
	.macro function name
	.type \name, %function
\name:
	.endm
	.macro returning name, value
function \name
	mov w0, #\value
	ret
	.size \name, .-\name
	.endm

	.globl main
function main
	stp x29, x30, [sp, #-16]!
	.rept 8
	bl leaf
	.endr
	ldp x29, x30, [sp], #16
	ret
	.size main, .-main
returning leaf, 1
returning assembled, 2
returning pooled, 3
returning literal, 4

function assembler
	movz x0, #:abs_g0_nc:assembled
	mov x1, #7
	movk x0, #:abs_g1_nc:assembled
	movk x0, #:abs_g2_nc:assembled
	movk x0, #:abs_g3:assembled
	eor x0, x0, x9
	ldrb w0, [x0]
	ret
	.size assembler, .-assembler
function loader
	adrp x0, 1f
	add x0, x0, :lo12:1f
	ldr x0, [x0]
	eor x0, x0, x10
	ldrb w0, [x0]
	ldr x0, 2f
	eor x0, x0, x11
	ldrb w0, [x0]
	ldr x0, 3f
	ret
	.size loader, .-loader
	.p2align 3
1:	.xword pooled
2:	.xword literal
3:	.ascii "no leaf."

	.section .note.GNU-stack, "", %progbits
