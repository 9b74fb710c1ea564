# What instrumented code runs on: a start-up stub that maps the counter file
# over the counters, the recorder of indirect targets, and the ticker, through
# which threads take turns. GNU as syntax; `go generate` assembles it into runtime_code.go.
#
# The stub runs before libc has started, and in a static PIE before the program
# has relocated itself, so it uses only raw system calls and relative addresses.
#
# A signal handler may unwind from any instruction, so each has its CFI.

	.set PAGE, 4096
	.set PATH_MAX, 4096
	.set SLOTS, 7			# TargetSlots
	.set SITE_SIZE, SLOTS*16 + 8	# (count, target) pairs, then all other targets' count

# The first words of the counters, which all processes share. Gates only read the
# first cache line. Zero is a valid start for all, so a reset may clear them at any time.
# Package counters knows some of them.
	.set MODE, 0
	.set RACED, 8			# threads have counted at once, so some counts may be lost
	.set LEFT, 128			# the ticket that last left the ticker
	.set ENTERED, 136		# the ticket that last entered it
	.set PROVED, 144		# the ticket that last met another there
	.set GRANTED, 152		# the ticket that last got a turn
	.set CONTROL_SIZE, 256
# The modes.
	.set ALONE, 0
	.set CALLING, 1			# one thread waits in the ticker for others to show up
	.set CROWDED, 2

# The private page after the counters, and the table that follows it.
	.set WAITS, 0			# the table's address
	.set PATIENCE, 8		# after so many tickets, a turn is taken to be abandoned
	.set RESTS, 12			# how many waits a thread lets pass before it takes a ticket
	.set BASE, 16			# the address of the image's base
	.set WAIT_MASK, 0xfffc0
# A thread's line of that table. Each pass takes a STEP from WAIT. It is the thread's turn while
# that is negative. It wraps to positive after 4096 passes, and at zero the gate calls the ticker.
	.set WAIT, 0
	.set HELD, 4			# the ticket of the thread's turn, or 0
	.set RESTING, 8
	.set STEP, 1<<19

# A pass adds PASS to the low half of a gate's word, and the gate calls the ticker while that half is
# negative. One addition then carries the sign into the high half, which changes no count, whenever the process dies.
	.set PASS, 1<<16

	.set CROWD_LASTS, 2048		# tickets after the last meeting
	.set GAP, 6			# tickets between two turns, since a turn costs more than counting alone
	.set LINGER, 16			# pauses
	.set SLACK, 1024		# how far a ticket may be behind one that a faster thread stored

	.set SYS_read, 0
	.set SYS_write, 1
	.set SYS_close, 3
	.set SYS_lseek, 8
	.set SYS_mmap, 9
	.set SYS_munmap, 11
	.set SYS_rt_sigprocmask, 14
	.set SYS_pread, 17
	.set SYS_writev, 20
	.set SYS_getuid, 102
	.set SYS_getgid, 104
	.set SYS_geteuid, 107
	.set SYS_getegid, 108
	.set SYS_gettid, 186
	.set SYS_sched_getaffinity, 204
	.set SYS_openat, 257
	.set SYS_mkdirat, 258
	.set SYS_unlinkat, 263
	.set SYS_linkat, 265
	.set SYS_prlimit, 302
	.set SYS_renameat2, 316

	.set AT_FDCWD, -100
	.set O_WRONLY, 1
	.set O_RDWR, 2
	.set O_CREAT, 0x40
	.set O_EXCL, 0x80
	.set O_CLOEXEC, 0x80000
	.set SEEK_END, 2
	.set PROT_READ_WRITE, 3
	.set MAP_SHARED, 1
	.set MAP_FIXED, 0x10
	.set RLIMIT_FSIZE, 1
	.set RENAME_NOREPLACE, 1

	.set EPERM, 1
	.set ENOENT, 2
	.set EACCES, 13
	.set EFAULT, 14
	.set EEXIST, 17
	.set ENOTDIR, 20
	.set EFBIG, 27
	.set ENOSPC, 28
	.set EROFS, 30
	.set ENAMETOOLONG, 36
	.set EBADMSG, 74		# here: the file is not this build's
	.set EDQUOT, 122

# The stub's frame, from %rbp. A folder's name is cut at PATH_MAX, which the
# kernel refuses as too long, and the file's name has room after that.
	.set NAME_ROOM, 512
	.set PATH, 0
	.set TEMP_PATH, PATH + PATH_MAX + NAME_ROOM
	.set BUFFER, TEMP_PATH + PATH_MAX + NAME_ROOM
	.set FRAME_SIZE, BUFFER + PAGE

	.macro sys name
	mov $SYS_\name, %eax
	syscall
	.endm

# Pushes a register of the caller's, and pops it again.
	.macro save register
	push \register
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset \register, 0
	.endm
	.macro restore register
	pop \register
	.cfi_adjust_cfa_offset -8
	.cfi_restore \register
	.endm

# Pushes a value that is nothing to the caller, and pops one.
	.macro push_value register
	push \register
	.cfi_adjust_cfa_offset 8
	.endm
	.macro pop_value register
	pop \register
	.cfi_adjust_cfa_offset -8
	.endm

# Loads the run-time address that a parameter names. %r15 holds the run-time address of the image's base.
	.macro address parameter, register
	mov \parameter(%rip), \register
	add %r15, \register
	.endm

# Moves %rcx from a site to the count of the target in %rdx, claiming the first free
# slot if it has none, and jumps to found. Without a slot it goes on. Clobbers %rax.
	.macro find_slot found
	.rept SLOTS
	mov 8(%rcx), %rax
	cmp %rax, %rdx
	je \found
	test %rax, %rax
	jnz 9f
	lock cmpxchg %rdx, 8(%rcx)
	je \found
	cmp %rax, %rdx			# the winner of the race may have had the same target
	je \found
9:	add $16, %rcx
	.endr
	.endm

# The same, but a target outside the image gets the last word, as those with no slot do.
	.macro choose_slot
	cmp image_start(%rip), %rdx
	jbe .Loutside\@			# and so no target is 0, the mark of a free slot
	cmp image_end(%rip), %rdx
	jb .Linside\@
.Loutside\@:
	add $SLOTS*16, %rcx
	jmp .Lchosen\@
.Linside\@:
	find_slot .Lchosen\@
.Lchosen\@:
	.endm

# Counts the address in %rdx at the site in %rcx. Clobbers those and %rax.
	.macro count_target
	lea base(%rip), %rax
	sub %rax, %rdx
	add own_address(%rip), %rdx
	choose_slot
	incq (%rcx)
	.endm

	.text
# Runtime in runtime.go fills these in. Addresses count from the image's base.
base:
own_address:		.quad 0
image_start:		.quad 0
image_end:		.quad 0
counters:		.quad 0
counters_size:		.quad 0
plain_counters:		.quad 0
header:			.quad 0
header_size:		.quad 0
description:		.quad 0
description_size:	.quad 0
file_name:		.quad 0
default_folder:		.quad 0
is_library:		.quad 0
use_environment:	.quad 0

slot_offsets:		.long 0, 16, 32, 48, 64, 80, 96

# The probe has found that %rax, which is the target less BASE, is not in the first slot. Clobbers %rax and the flags.
# The other slots are compared without a branch, which would be as hard to predict as the call itself.
	.globl recorder
	.p2align 6, 0xcc
recorder:
	.cfi_startproc
	save %rcx
	save %rdx
	mov 16(%rsp), %rcx
	movslq 2(%rcx), %rdx
	lea 5(%rcx,%rdx), %rcx		# the end of the probe's incq
	movslq -4(%rcx), %rdx
	add %rdx, %rcx
	mov $SLOTS*16, %edx
	.irp slot, 1, 2, 3, 4, 5, 6
	cmp 16*\slot+8(%rcx), %rax
	cmove slot_offsets+4*\slot(%rip), %edx
	.endr
	cmp $SLOTS*16, %edx
	je 2f
1:	incq (%rcx,%rdx)
	.cfi_remember_state
	restore %rdx
	restore %rcx
	ret
	.cfi_restore_state
2:	cmpq $0, SLOTS*16-8(%rcx)
	jne 1b
	# Code may run before the start-up stub, so BASE is set here too.
	save %rsi
	lea base(%rip), %rsi
	sub own_address(%rip), %rsi
	mov counters(%rip), %rdx
	add counters_size(%rip), %rdx
	cmp %rsi, BASE(%rsi,%rdx)
	je 3f
	mov %rsi, BASE(%rsi,%rdx)
	sub %rsi, %rax
3:	restore %rsi
	mov %rax, %rdx
	choose_slot
	xor %edx, %edx
	jmp 1b
	.cfi_endproc

# On entry %rcx points to the site. Above the return address lie the caller's
# %rcx, the target and the skipped red zone, all of which the return pops.
	.globl carefulRecorder
carefulRecorder:
	.cfi_startproc
	save %rax
	save %rdx
	lahf
	seto %al
	push_value %rax
	mov 40(%rsp), %rdx
	count_target
	pop_value %rax
	add $127, %al			# overflows if seto gave 1
	sahf
	restore %rdx
	restore %rax
	mov 8(%rsp), %rcx
	ret $16+128
	.cfi_endproc

# The same for Go code, with the site in %r13 and the target in %r12, which is kept.
# It uses no stack but the return address, and leaves %xmm15 zero.
	.globl goRecorder
goRecorder:
	.cfi_startproc
	movq %rax, %xmm15
	xchg %rcx, %r13
	mov %rdx, %r15
	mov %r12, %rdx
	count_target
	mov %r15, %rdx
	mov %r13, %rcx
	movq %xmm15, %rax
	xorps %xmm15, %xmm15
	ret
	.cfi_endproc

# ---- Taking turns ----
#
# Every visit of the ticker takes a numbered ticket. If a thread sees the holder of the
# ticket before its own leave, then the two run at once: a signal handler or a coroutine
# could never see that. Only this proof makes the mode CROWDED, so a lone thread counts
# every pass. The ticker reads no clock and makes no system call, which a sandbox may forbid.
#
# %rcx points to the gate's word, %edx is the offset of the thread's line, and %r8b is set if the
# pass has not been counted. Sets ZF if it is not to be. Clobbers %rax, %rdx, %rsi, %rdi and %r8.
	.macro tick
	lea base(%rip), %rsi
	sub own_address(%rip), %rsi
	add counters(%rip), %rsi
	mov counters_size(%rip), %rdi
	lea PAGE(%rsi,%rdi), %rax
	add %rax, %rdx
	cmp %rax, WAITS(%rsi,%rdi)	# a library's constructor may run threads before the start-up stub
	je 1f
	mov %rax, WAITS(%rsi,%rdi)
1:	test %r8b, %r8b
	jz .Lenter\@
	cmpb $CROWDED, MODE(%rsi)
	jne .Lenter\@
	cmpl $0, HELD(%rdx)
	jne .Lenter\@
	decl RESTING(%rdx)
	jns .Lwait\@
	mov RESTS(%rsi,%rdi), %eax
	mov %eax, RESTING(%rdx)

.Lenter\@:
	mov $1, %edi
	lock xadd %edi, ENTERED(%rsi)	# %edi is the ticket before ours
	cmpb $CROWDED, MODE(%rsi)
	jne 1f
	lea SLACK(%rdi), %eax
	sub PROVED(%rsi), %eax
	cmp $SLACK+CROWD_LASTS/2, %eax
	jb .Lleave\@
	cmp $SLACK+CROWD_LASTS, %eax
	jb 1f
	movb $ALONE, MODE(%rsi)
1:	cmp LEFT(%rsi), %edi
	je .Lnobody\@
	mov $2*LINGER, %eax
1:	pause
	cmp LEFT(%rsi), %edi
	je 2f
	dec %eax
	jnz 1b
	jmp .Lleave\@
2:	mov %edi, PROVED(%rsi)
	cmpb $CROWDED, MODE(%rsi)
	je .Lleave\@
	movb $1, RACED(%rsi)
	movb $CROWDED, MODE(%rsi)
	jmp .Lleave\@

	# Stay a moment to be met. While the mode is CALLING, each gate sends its thread here.
.Lnobody\@:
	cmpb $CROWDED, MODE(%rsi)
	je 1f
	test %r8b, %r8b			# called, but the caller has gone, or was killed
	jnz 3f
	movb $CALLING, MODE(%rsi)
1:	mov $LINGER, %eax
2:	pause
	dec %eax
	jnz 2b
3:	cmpb $CALLING, MODE(%rsi)
	jne .Lleave\@
	movb $ALONE, MODE(%rsi)

.Lleave\@:
	inc %edi
	mov %edi, LEFT(%rsi)
	test %r8b, %r8b
	jz .Lcounted\@
	cmpb $CROWDED, MODE(%rsi)
	je 1f
	movl $STEP, WAIT(%rdx)
	jmp .Lcount\@
1:	mov counters_size(%rip), %r8
	mov PATIENCE(%rsi,%r8), %r8d
	mov HELD(%rdx), %eax
	test %eax, %eax
	jz 1f
	# A thread that has had its turn frees it, and waits again so that another gets the next.
	movl $0, HELD(%rdx)
	cmp GRANTED(%rsi), %eax
	jne .Lwait\@
	lea GAP(%rdi), %eax
	sub %r8d, %eax
	mov %eax, GRANTED(%rsi)
	jmp .Lwait\@
1:	mov GRANTED(%rsi), %eax
	sub %edi, %r8d
	add %eax, %r8d			# tickets until the turn is abandoned
	dec %r8d
	cmp $SLACK, %r8d
	jb .Lwait\@
	lock cmpxchg %edi, GRANTED(%rsi)
	jne .Lwait\@
	mov %edi, HELD(%rdx)
	movl $-STEP, WAIT(%rdx)
.Lcount\@:
	lock addl $PASS, (%rcx)
.Lcounted\@:
	mov (%rcx), %rax
	test %eax, %eax
	jns 1f
	mov $1<<31, %edx
	add %rax, %rdx
	lock cmpxchg %rdx, (%rcx)	# if this fails, the next pass comes here again
1:	test %rsp, %rsp
	jmp .Ldone\@

	# The wait is 2048 to 4095 passes. It varies so as not to keep step with a loop.
.Lwait\@:
	imul $0x9e3779b1, %edi, %eax
	shr $2, %eax
	or $2048*STEP, %eax
	and $-STEP, %eax
	mov %eax, WAIT(%rdx)
	xor %eax, %eax
.Ldone\@:
	.endm

# Above the return address lie the caller's %rcx and the skipped red zone, which the return pops.
	.globl ticker
ticker:
	.cfi_startproc
	.irp register, rax, rdx, rsi, rdi, r8
	save %\register
	.endr
	setz %r8b
	lea 7*8+128(%rsp), %edx
	shr $8, %edx
	and $WAIT_MASK, %edx
	tick
	.irp register, r8, rdi, rsi, rdx, rax
	restore %\register
	.endr
	mov 8(%rsp), %rcx
	ret $8+128
	.cfi_endproc

# The same for Go code. %rax points to the gate's word, and its own value is in %xmm15, which is left zero.
	.globl goTicker
goTicker:
	.cfi_startproc
	.irp register, rcx, rdx, rsi, rdi, r8
	save %\register
	.endr
	setz %r8b
	mov %rax, %rcx
	mov %r14d, %edx
	shr $2, %edx
	and $WAIT_MASK, %edx
	tick
	.irp register, r8, rdi, rsi, rdx, rcx
	restore %\register
	.endr
	movq %xmm15, %rax
	xorps %xmm15, %xmm15
	ret
	.cfi_endproc

# ---- Starting ----

	.macro start_stub name
	.globl \name\()Start, \name\()Leave
\name\()Start:
	endbr64
	call start
\name\()Leave:
	ret				# room for a jump to the code that the stub stands in for
	.fill 4, 1, 0xcc
	.endm

# The entry point has no caller, and DT_INIT has one.
	.cfi_startproc
	.cfi_undefined %rip
	start_stub program
	.cfi_endproc

	.cfi_startproc
	start_stub library

# This keeps all registers, and the routines below it keep none.
start:
	pushfq
	.cfi_adjust_cfa_offset 8
	.irp register, rax, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
	save %\register
	.endr
	cmpb $0, is_library(%rip)
	jne 1f
	mov 17*8(%rsp), %rdi		# the kernel's stack: argc, argv, 0, envp
	lea 18*8(%rsp), %rsi
	lea 8(%rsi,%rdi,8), %rdx
1:	sub $FRAME_SIZE, %rsp
	.cfi_adjust_cfa_offset FRAME_SIZE
	mov %rsp, %rbp
	lea base(%rip), %r15
	sub own_address(%rip), %r15

	call choose_folder
	call prepare_turns
	call map_file
	test %rax, %rax
	jns 2f
	call warn

2:	add $FRAME_SIZE, %rsp
	.cfi_adjust_cfa_offset -FRAME_SIZE
	.irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax
	restore %\register
	.endr
	popfq
	.cfi_adjust_cfa_offset -8
	ret

# Fills in the private page. The number of processors bounds how many tickets are taken during one turn.
prepare_turns:
	xor %edi, %edi
	mov $PAGE, %esi
	lea BUFFER(%rbp), %rdx
	sys sched_getaffinity
1:	sub $8, %eax
	js 2f
	bsr (%rdx,%rax), %rcx		# the highest number, since each process may have been given one processor
	jz 1b
	lea 1(%rcx,%rax,8), %eax
	jmp 3f
2:	mov $16, %eax
3:	address counters, %rdi
	add counters_size(%rip), %rdi
	lea PAGE(%rdi), %rdx
	mov %rdx, WAITS(%rdi)
	mov %r15, BASE(%rdi)
	mov %eax, %ecx
	shr $4, %ecx
	mov %ecx, RESTS(%rdi)
	inc %ecx
	xor %edx, %edx
	div %ecx
	lea 4(%rax,%rax,2), %eax
	mov %eax, PATIENCE(%rdi)
	ret

# ---- Choosing the folder ----

# Leaves the folder's name in PATH. %edi, %rsi and %rdx may be argc, argv and envp.
choose_folder:
	movb $0, PATH(%rbp)
	cmpb $0, use_environment(%rip)
	je 1f
	call folder_from_environment
	cmpb $0, PATH(%rbp)
	jne 2f
1:	address default_folder, %rsi
	call set_path
	cmpb $0, PATH(%rbp)
	je folder_of_image
2:	ret

folder_from_environment:
	mov %edi, %ebx
	mov %rsi, %r12
	mov %rdx, %r13
	# The caller of a set-ID program must not choose where it makes files.
	.irp id, uid, gid
	sys get\id
	mov %eax, %edx
	sys gete\id
	cmp %eax, %edx
	jne 3f
	.endr
	# glibc passes arguments to DT_INIT and musl does not. A real argv follows argc.
	lea -8(%r12), %rsi
	call is_unreadable
	je folder_from_proc_environ
	cmp -8(%r12), %rbx
	jne folder_from_proc_environ
	test %r13, %r13			# after clearenv
	jz 3f
1:	mov %r13, %rsi
	call is_unreadable
	je folder_from_proc_environ
	mov (%r13), %rsi
	test %rsi, %rsi
	jz 3f
	add $8, %r13
	# Whole words only, as a short string may end its mapping.
	push_value %rsi
	and $-8, %rsi
	call is_unreadable
	pop_value %rsi
	je folder_from_proc_environ
	call skip_variable_name
	jne 1b
	jmp set_path
3:	ret

# Sets ZF if the word at %rsi can't be read. The kernel copies the signal mask
# in before it rejects the made-up operation.
is_unreadable:
	test %rsi, %rsi
	jz 1f
	mov $-1, %edi
	xor %edx, %edx
	mov $8, %r10d
	sys rt_sigprocmask
	cmp $-EFAULT, %eax
1:	ret

# Sets ZF, and moves %rsi to the value, if the string at %rsi sets our variable.
skip_variable_name:
	lea variable(%rip), %rdi
	mov $variable_end-variable, %ecx
	repe cmpsb
	ret

folder_from_proc_environ:
	lea proc_environ(%rip), %rsi
	call open_records
	js 3f
1:	xor %r8d, %r8d
	call read_record
	jle 2f
	lea TEMP_PATH(%rbp), %rsi
	call skip_variable_name
	jne 1b
	call set_path
2:	jmp close_file
3:	ret

# Finds the file that this code was mapped from. Unlike /proc/self/exe, that is
# right for a library, and for a program started through ld.so.
folder_of_image:
	movw $'., PATH(%rbp)		# without /proc, the working folder
	lea proc_maps(%rip), %rsi
	call open_records
	js 6f
1:	mov $'\n, %r8d
	call read_record
	jle 5f
	lea TEMP_PATH(%rbp), %rsi	# "start-end perms offset device inode path", in address order
	call parse_hex
	call parse_hex
	lea base(%rip), %rax
	cmp %rdx, %rax
	jae 1b
2:	lodsb
	test %al, %al
	jz 5f
	cmp $'/, %al
	jne 2b
	dec %rsi
	call set_path
3:	dec %rdi
	cmpb $'/, (%rdi)
	jne 3b
	movb $0, 1(%rdi)
5:	jmp close_file
6:	ret

# Reads hex digits at %rsi into %rdx, and skips the space or dash after them.
parse_hex:
	xor %edx, %edx
1:	movzbl (%rsi), %eax
	inc %rsi
	sub $'0, %eax
	jb 3f
	cmp $9, %eax
	jbe 2f
	sub $'a-'0-10, %eax
2:	shl $4, %rdx
	add %rax, %rdx
	jmp 1b
3:	ret

# Opens the file named at %rsi as %rbx, and sets SF on failure. The bytes of
# BUFFER from %r12 to %r13 are still to be read.
open_records:
	mov $O_CLOEXEC, %edx
	call open_file
	xor %r12d, %r12d
	xor %r13d, %r13d
	test %rbx, %rbx
	ret

# Reads up to the byte %r8b into TEMP_PATH, as a string that is cut if too long.
# The flags say "greater" unless the file has ended.
read_record:
	xor %r9d, %r9d
1:	cmp %r13, %r12
	jb 2f
	mov %ebx, %edi
	lea BUFFER(%rbp), %rsi
	mov $PAGE, %edx
	sys read
	test %rax, %rax
	jle 4f
	xor %r12d, %r12d
	mov %rax, %r13
2:	mov BUFFER(%rbp,%r12), %al
	inc %r12
	cmp %r8b, %al
	je 3f
	cmp $PATH_MAX+NAME_ROOM-1, %r9
	jae 1b
	mov %al, TEMP_PATH(%rbp,%r9)
	inc %r9
	jmp 1b
3:	movb $0, TEMP_PATH(%rbp,%r9)
	test %r13, %r13
4:	ret

# Copies the string at %rsi to PATH, and leaves %rdi at its end.
set_path:
	lea PATH(%rbp), %rdi
	mov $PATH_MAX, %ecx
# The same to %rdi, for at most %ecx bytes.
copy_string:
	lodsb
	test %al, %al
	jz 1f
	stosb
	loop copy_string
1:	movb $0, (%rdi)
	ret

# Moves %rdi to the end of its string.
end_of_string:
	cmpb $0, (%rdi)
	je 1f
	inc %rdi
	jmp end_of_string
1:	ret

# ---- The counter file. These return a negative errno in %rax on failure. ----

# Opens the file named at %rsi with the flags in %edx, as %rbx.
open_file:
	mov $AT_FDCWD, %edi
	mov $0666, %r10d
	sys openat
	mov %rax, %rbx
	ret

# Closes %rbx and keeps %rax.
close_file:
	push_value %rax
	mov %ebx, %edi
	sys close
	pop_value %rax
	ret

# Returns the size of the whole file in %rdx.
file_size:
	mov counters_size(%rip), %rdx
	add description_size(%rip), %rdx
	add $PAGE, %rdx
	ret

open_counters:
	lea PATH(%rbp), %rsi
	mov $O_RDWR|O_CLOEXEC, %edx
	jmp open_file

map_file:
	lea PATH(%rbp), %rdi
	call end_of_string
	cmpb $'/, -1(%rdi)
	je 1f
	mov $'/, %al
	stosb
1:	address file_name, %rsi
	mov $255, %ecx
	call copy_string

	call open_counters
	cmp $-ENOENT, %rax
	jne 2f
	call make_folders
	call create_file
	test %rax, %rax
	js 4f
	call open_counters
2:	test %rax, %rax
	js 4f
	call check_file
	test %rax, %rax
	js close_file

	xor %edi, %edi
	mov $MAP_SHARED, %r10d
	call map_counters
	test %rax, %rax
	js close_file
	mov %rax, %r12
	movb $ALONE, MODE(%r12)		# the crowd may be long gone, and if not it soon shows again
	call add_early_counts
	address counters, %rdi
	mov $MAP_SHARED|MAP_FIXED, %r10d
	call map_counters
	push_value %rax
	mov %r12, %rdi
	sys munmap			# %rsi is still the size
	pop_value %rax
	jmp close_file
4:	ret

# Maps the counters of file %rbx at %rdi with the flags in %r10d.
map_counters:
	mov counters_size(%rip), %rsi
	mov $PROT_READ_WRITE, %edx
	mov %ebx, %r8d
	mov $PAGE, %r9d
	sys mmap
	ret

# Makes each folder on PATH. A failure shows when the file is made.
make_folders:
	lea PATH(%rbp), %r12
	mov %r12, %rsi
	mov $AT_FDCWD, %edi
	mov $0777, %edx
1:	inc %r12
	cmpb $0, (%r12)
	je 2f
	cmpb $'/, (%r12)
	jne 1b
	movb $0, (%r12)
	sys mkdirat
	movb $'/, (%r12)
	jmp 1b
2:	ret

# Writes the file under a name of its own, then gives it the real name unless
# another process got there first. No one ever sees part of a file.
create_file:
	# A write past the limit on file sizes would raise SIGXFSZ.
	xor %edi, %edi
	mov $RLIMIT_FSIZE, %esi
	xor %edx, %edx
	lea BUFFER(%rbp), %r10
	movq $-1, (%r10)
	sys prlimit
	call file_size
	mov $-EFBIG, %rax
	cmp BUFFER(%rbp), %rdx
	ja 4f

	lea PATH(%rbp), %rsi
	lea TEMP_PATH(%rbp), %rdi
	mov $PATH_MAX+NAME_ROOM-32, %ecx
	call copy_string
	mov $'., %al
	stosb
	# Thread IDs repeat across containers, so a name that is taken is stepped over.
	mov %rdi, %r12
	sys gettid
	mov %eax, %r13d
1:	mov %r12, %rdi
	mov %r13d, %edx
	inc %r13d
	call format_number
	lea TEMP_PATH(%rbp), %rsi
	mov $O_WRONLY|O_CREAT|O_EXCL|O_CLOEXEC, %edx
	call open_file
	cmp $-EEXIST, %rax
	je 1b
	test %rax, %rax
	js 4f

	call write_contents
	call close_file
	mov $AT_FDCWD, %edi
	lea TEMP_PATH(%rbp), %rsi
	test %rax, %rax
	js 3f
	mov %edi, %edx
	lea PATH(%rbp), %r10
	mov $RENAME_NOREPLACE, %r8d
	sys renameat2
	test %rax, %rax
	jz 4f
	xor %r8d, %r8d			# NFS has links, but not that kind of rename
	sys linkat
	cmp $-EEXIST, %rax
	jne 3f
	xor %eax, %eax
3:	push_value %rax
	xor %edx, %edx
	sys unlinkat
	pop_value %rax
4:	ret

# Writes %edx at %rdi as a string of 8 decimal digits.
format_number:
	mov %edx, %eax
	mov $8, %ecx
	mov $10, %esi
	movb $0, (%rdi,%rcx)
1:	xor %edx, %edx
	div %esi
	add $'0, %dl
	mov %dl, -1(%rdi,%rcx)
	loop 1b
	ret

# The zeros are really written: a store into a hole on a full disk raises SIGBUS.
write_contents:
	address header, %rsi
	mov header_size(%rip), %rdx
	call write_all
	js 3f
	lea BUFFER(%rbp), %rdi
	mov $PAGE, %ecx
	xor %eax, %eax
	rep stosb
	mov $PAGE, %edx
	sub header_size(%rip), %rdx
	mov counters_size(%rip), %r12
1:	lea BUFFER(%rbp), %rsi
	call write_all
	js 3f
	mov $PAGE, %edx
	sub %rdx, %r12
	jae 1b
	address description, %rsi
	mov description_size(%rip), %rdx
	jmp write_all
3:	ret

# Writes %rdx bytes from %rsi to file %rbx, and sets SF on failure.
write_all:
	mov %ebx, %edi
	sys write
	test %rax, %rax
	js 1f
	add %rax, %rsi
	sub %rax, %rdx
	jnz write_all
1:	ret

check_file:
	mov %ebx, %edi
	xor %esi, %esi
	mov $SEEK_END, %edx
	sys lseek
	call file_size
	cmp %rdx, %rax
	jne 1f
	lea BUFFER(%rbp), %rsi
	mov header_size(%rip), %rdx
	xor %r10d, %r10d
	sys pread
	cmp %rdx, %rax
	jne 1f
	address header, %rdi
	mov %rdx, %rcx
	repe cmpsb
	je 2f
1:	mov $-EBADMSG, %rax
2:	ret

# Adds to the file, mapped at %r12, what ifunc resolvers, preinit functions and
# other libraries' constructors counted in private memory.
add_early_counts:
	address counters, %rsi
	mov %r12, %rdi
	sub %rsi, %rdi			# from a private word to the file's
	mov plain_counters(%rip), %r8
	lea (%rsi,%r8,8), %r8
	mov counters_size(%rip), %r9
	lea -SITE_SIZE(%rsi,%r9), %r9	# the last place where a site fits
	add $CONTROL_SIZE, %rsi
	jmp 2f
1:	mov (%rsi), %rax
	add $8, %rsi
	test %rax, %rax
	jz 2f
	lock add %rax, -8(%rsi,%rdi)
2:	cmp %r8, %rsi
	jb 1b

next_site:
	cmp %r9, %rsi
	ja 6f
	mov SLOTS*16(%rsi), %rax
	test %rax, %rax
	jz 3f
	lock add %rax, SLOTS*16(%rsi,%rdi)
3:	xor %r8d, %r8d
4:	mov 8(%rsi,%r8), %rdx
	test %rdx, %rdx
	jz 5f
	lea (%rsi,%rdi), %rcx
	find_slot 7f
7:	mov (%rsi,%r8), %rax
	lock add %rax, (%rcx)
	add $16, %r8
	cmp $SLOTS*16, %r8
	jb 4b
5:	add $SITE_SIZE, %rsi
	jmp next_site
6:	ret

# ---- The warning ----

# Pushes an iovec for the string at %rdi.
	.macro push_piece
	mov %rdi, %rsi
	call end_of_string
	sub %rsi, %rdi
	push_value %rdi
	push_value %rsi
	.endm

# Prints one line about PATH and the negative errno in %rax.
warn:
	neg %eax
	mov %eax, %ebx
	lea BUFFER(%rbp), %rdi
	mov %eax, %edx
	call format_number
	lea reasons(%rip), %rdi
1:	movzbl (%rdi), %eax
	lea 1(%rdi), %r12
	mov %r12, %rdi
	call end_of_string
	inc %rdi
	test %eax, %eax
	jz 2f
	cmp %eax, %ebx
	jne 1b
	movb $0, BUFFER+5(%rbp)		# a known reason needs no number
2:	# Five pieces for writev, pushed last first.
	lea warning_end(%rip), %rdi
	push_piece
	lea BUFFER+5(%rbp), %rdi
	push_piece
	mov %r12, %rdi
	push_piece
	lea PATH(%rbp), %rdi
	push_piece
	lea warning_start(%rip), %rdi
	push_piece
	mov $2, %edi
	mov %rsp, %rsi
	mov $5, %edx
	sys writev
	add $5*16, %rsp
	.cfi_adjust_cfa_offset -5*16
	ret
	.cfi_endproc

	.include "../runtime_texts.asm"
