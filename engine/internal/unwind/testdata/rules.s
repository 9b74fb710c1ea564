# CFI that compilers seldom write.
	.text
	.globl _start
_start:
	.cfi_startproc
	.cfi_undefined rip
	.skip 4
	.cfi_endproc

every_rule:
	.cfi_startproc
	.cfi_remember_state
	.skip 3
	.cfi_def_cfa rbp, 16
	.cfi_offset rbx, -24
	.cfi_offset r12, 16
	.cfi_offset 70, -32
	.skip 70
	.cfi_remember_state
	.cfi_register r13, rax
	.cfi_same_value r14
	.cfi_val_offset r15, -48
	.cfi_register rip, rdi
	.skip 300
	.cfi_escape 0x0f, 3, 0x76, 0x78, 0x06	# the CFA is at rbp-8
	.cfi_escape 0x10, 6, 2, 0x76, 0		# rbp is at rbp
	.cfi_escape 0x16, 3, 2, 0x77, 8		# rbx is rsp+8
	.skip 70000
	.cfi_def_cfa_register r10
	.cfi_restore 70
	.skip 5
	.cfi_restore_state
	.skip 5
	.cfi_escape 0x12, 7, 2			# the CFA is rsp-16
	.cfi_escape 0x2f, 1, 3			# rdx is at CFA+24
	.skip 5
	.cfi_endproc

no_initial_rules:
	.cfi_startproc simple
	.cfi_def_cfa rsp, 8
	.skip 5
	.cfi_offset rip, -8
	.skip 5
	.cfi_endproc
	.section .note.GNU-stack, "", @progbits
