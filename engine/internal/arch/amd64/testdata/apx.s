# APX and AVX10.2 as an assembler writes them, above all with the operands that the sweep of opcodes lacks.
	.text
	mov	%r16, %r31
	mov	data(%rip), %r17
	movabs	$0x1122334455667788, %r18
	mov	$0x1122, %r19w
	lea	data(%rip), %r20
	lea	-8(%r20,%r20,4), %r21
	lea	(%r21), %r22
	lea	0x100(,%r28,8), %r23
	movslq	(%r16,%r29,4), %r24
	movzbl	(%rsp,%r20), %r25d
	movb	$1, data(%rip)
	cmpw	$0x1234, 0x12345678(%r30)
	testl	$0x12345678, (%r31)
	imul	$1000, %r16, %r17
	bswap	%r27
	xchg	%rax, %r16
	lock cmpxchg %r16, (%r17)
	movq	%r16, %xmm0
	cvttsd2si %xmm1, %r19
	pushp	%rbx
	popp	%r16
	push2	%r16, %rbx
	pop2p	%rbx, %r31
	call	*%r16
	call	*8(%r20,%r21,8)
	notrack jmp *%r31
	jmp	*0x100(,%r17,8)
	.byte	0xd5, 0x00, 0xa1	# jmpabs
	.quad	0x1122334455667788

	add	%r16, %r17, %r18
	add	data(%rip), %rax, %rbx
	add	%rax, data(%rip), %rbx
	addl	$0x12345678, data(%rip), %r16d
	addw	$0x1234, data(%rip), %r16w
	addb	$1, %fs:8(%r16), %sil
	{nf} subq $1, data(%rip)
	{nf} xor %al, 127(%r20,%r28,2), %r17b
	{evex} and %ecx, -128(%rsp)
	sbb	$1, %r8, %r24
	shl	$3, data(%rip), %r16
	{nf} sar %cl, %rax, %rbx
	shld	$3, %rax, data(%rip), %r16
	{nf} imul $0x1234, data(%rip), %dx
	imulzu	$0x1234, %r16w, %dx
	imul	(%r16), %rax, %r17
	{nf} divq data(%rip)
	neg	%r16, %rax
	{nf} dec (%rax), %r16d
	{nf} popcnt data(%rip), %r16
	crc32b	(%r16), %r17d
	movbe	%r16, (%r17)
	adox	%r16, %r17, %r18
	ccmpe	{dfv=of,cf} %r16, data(%rip)
	ccmplw	{dfv=} $0x1234, data(%rip)
	ccmpt	{dfv=zf} $1, %r31
	ctestnel {dfv=sf} $0x12345678, data(%rip)
	ctestaw	{dfv=sf} $0x1234, (%r16)
	ctestfb	{dfv=sf} $1, (%r16)
	cmovl	(%r16), %rax, %r17
	cfcmovg	data(%rip), %r16
	cfcmovg	%r16, data(%rip)
	cfcmovb	(%rax), %rbx, %rcx
	setzune	%r16b

	andn	data(%rip), %r16, %r17
	{nf} blsr 8(%r16), %rbx
	mulx	%r16, %r17, %r18
	rorx	$3, data(%rip), %r16
	shlx	%r16, 8(%rax), %rbx
	kmovq	%k1, %r16
	kmovw	%k1, 2(%r16)
	cmpbexadd %r16, %r17, (%r18)
	sttilecfg (%r16)
	urdmsr	$0x12345678, %r16
	movrs	(%rax), %rbx
	movrs	(%r16), %r17

	vaddps	0x1001(%r16,%r31,4), %zmm1, %zmm20
	vpgatherdd 0x1001(%r20,%zmm20,4), %zmm1{%k1}
	vpextrq	$1, %xmm20, %r20
	vpbroadcastd %r20d, %zmm4
	vcvttsd2sis %xmm1, %r16
	vminmaxps $1, data(%rip), %ymm1, %ymm2
	vaddbf16 data(%rip), %zmm1, %zmm2
	vcomxsd	data(%rip), %xmm1
	vcvt2ph2bf8 data(%rip){1to32}, %zmm1, %zmm2
	vmovd	%xmm1, %xmm2
	vmovw	%xmm1, %xmm2
	vmovrsb	(%r16), %zmm1
data:	ret
