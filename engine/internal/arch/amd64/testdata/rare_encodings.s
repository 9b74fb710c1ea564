# Encodings that are rare in compiled code. They are only disassembled, never run.
	.text
start:
# Padding prefixes
	.byte 0x66, 0x66, 0x48; call start
	.byte 0x66; lea start(%rip), %rdi
	.byte 0x66, 0x48; call *start(%rip)
	.byte 0x66, 0x66, 0x66; mov %fs:0, %rax
	.byte 0x67; call start
	notrack jmp *%rax
	notrack call *8(%r12)
	bnd jmp *start(%rip)
	bnd jmp start
	bnd call start
	bnd jne start
	bnd ret
	rep ret
	ret $8
	.byte 0x3e; je start
	.byte 0x2e; je end
	.byte 0x66, 0x66, 0x66, 0x66, 0x66, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
	.byte 0x2e, 0x2e, 0x2e; vaddps start(%rip), %ymm1, %ymm2
	endbr64
	endbr32
	pause
	xchg %r8, %rax
	xchg %eax, %eax
# Odd branches and traps
near:
	loop near
	loope near
	loopne near
	jrcxz near
	jecxz near
	xbegin near
	xabort $1
	xend
	xtest
	.byte 0x66, 0xe8, 0x10, 0x00
	.byte 0x66, 0xe9, 0xf0, 0xff
	.byte 0x66, 0x0f, 0x84, 0x10, 0x00
	.byte 0x66, 0xc7, 0xf8, 0x10, 0x00
	retw
	lretq
	lretq $16
	iretq
	uiret
	lcall *(%rax)
	ljmp *start(%rip)
	ud2
	ud1 2(%eax), %eax
	ud0 (%rax), %eax
	hlt
	int3
	int $0x80
# Addressing
	movabs 0x1122334455667788, %rax
	movabs %al, 0x8877665544332211
	movabs %gs:0x10, %ax
	addr32 mov 0x11223344, %eax
	mov start(%eip), %eax
	mov 0x1000, %ecx
	mov -8(,%r12,8), %rcx
	mov (%r12), %rcx
	mov (%r13), %rcx
	mov (%r13,%r13), %rcx
	mov -0x1000(%rbp,%rax,2), %rcx
	mov %gs:(%rsp), %rcx
	.byte 0x41, 0x8b, 0x05, 1, 0, 0, 0	# REX.B does not turn rip into r13
	.byte 0x41, 0x8b, 0x04, 0x25, 1, 0, 0, 0
	.byte 0x0f, 0x20, 0x05			# mod is ignored
	popq start(%rip)
	pushq start(%rip)
# Immediates, also behind a displacement
	movb $1, start(%rip)
	movw $0x1234, start(%rip)
	movq $-2, start(%rip)
	testb $1, start(%rip)
	testw $0x100, start(%rip)
	testq $0x100, start(%rip)
	notq start(%rip)
	imul $1000, start(%rip), %ax
	lock addq $0x12345678, %fs:0x12345678(%rax,%rbx,8)
	.byte 0x66; addq $0x12345678, %rax
	movabs $0x1122334455667788, %r15
	mov $0x1234, %r9w
	pushw $0x1234
	enter $16, $1
	shld $3, %rax, start(%rip)
	btsq $63, start(%rip)
	crc32w start(%rip), %r9d
	popcnt %ax, %bx
	cmpxchg16b start(%rip)
# x87, 3DNow and SSE
	fstcw start(%rip)
	fstsw %ax
	fwait
	nop
	fldt start(%rip)
	fcmovnbe %st(1), %st
	femms
	pfadd start(%rip), %mm1
	pswapd 8(%rax,%rbx), %mm1
	prefetchw start(%rip)
	extrq $4, $8, %xmm1
	insertq $4, $8, %xmm1, %xmm2
	pshufd $1, start(%rip), %xmm9
	pextrq $1, %xmm0, start(%rip)
	pclmulqdq $0x11, start(%rip), %xmm0
	sha1rnds4 $1, start(%rip), %xmm0
	xstore
	xcryptcbc
	xsha256
# VEX and XOP
	vzeroupper
	vzeroall
	vblendvps %ymm1, start(%rip), %ymm2, %ymm3
	vfmaddps start(%rip), %xmm1, %xmm2, %xmm3
	vpermil2ps $1, start(%rip), %xmm1, %xmm2, %xmm3
	vpgatherdd %ymm1, 8(%rax,%ymm4,4), %ymm3
	rorx $5, start(%rip), %r11
	mulx start(%rip), %r10, %r11
	blsr %rax, %r14
	kmovq %k1, %r9
	kshiftlw $1, %k1, %k2
	tileloadd (%rax,%rbx), %tmm1
	tilerelease
	vprotd $7, start(%rip), %xmm9
	vpcmov %ymm1, start(%rip), %ymm2, %ymm3
	vfrczps start(%rip), %xmm1
	bextr $0x1234, start(%rip), %r9d
	blcfill %rax, %r10
# EVEX
	vmovdqu64 start(%rip), %zmm31{%k7}{z}
	vmovdqu8 %zmm17, 128(%rax){%k1}
	vaddps start(%rip){1to16}, %zmm1, %zmm2
	vaddpd {rz-sae}, %zmm1, %zmm2, %zmm3
	vpternlogd $0x96, start(%rip), %zmm1, %zmm2
	vpscatterqq %zmm1, 0x1001(%rax,%zmm20,8){%k1}
	vpcompressd %zmm1, start(%rip)
	vcvttsd2usi %xmm20, %r9
	vaddph start(%rip), %zmm1, %zmm2
	vfmadd132ph start(%rip), %zmm1, %zmm2
	vcmpph $1, start(%rip), %zmm1, %k1
	vmovw %xmm1, %r9d
# System
	xgetbv
	rdtscp
	rdpkru
	rdsspq %r9
	rdfsbase %r9
	rdpid %r9
	lfence
end:
	ret
