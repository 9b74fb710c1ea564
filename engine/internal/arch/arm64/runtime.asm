// What instrumented code runs on: a start-up stub that maps the counter file
// over the counters, the recorder of indirect targets, and the ticker, through
// which threads take turns. GNU as syntax; `go generate` assembles it into runtime_code.go.
// It follows ../amd64/runtime.asm, and needs nothing beyond ARMv8.0.
//
// The stub runs before libc has started, and in a static PIE before the program
// has relocated itself, so it uses only raw system calls and relative addresses.
//
// A signal handler may unwind from any instruction, so each has its CFI.

	.set BLOCK, 4096
	.set LARGE_PAGE, 65536		// where the counters start in the file
	.set PATH_MAX, 4096
	.set SLOTS, 7			// TargetSlots
	.set SITE_SIZE, SLOTS*16 + 8	// (count, target) pairs, then all other targets' count

// The first words of the counters, which all processes share. Gates only read the
// first cache line. Zero is a valid start for all, so a reset may clear them at any time.
// Package counters knows some of them.
	.set MODE, 0
	.set RACED, 8			// threads have counted at once, so some counts may be lost
	.set LEFT, 128			// the ticket that last left the ticker
	.set ENTERED, 136		// the ticket that last entered it
	.set PROVED, 144		// the ticket that last met another there
	.set GRANTED, 152		// the ticket that last got a turn
	.set CONTROL_SIZE, 256
// The modes.
	.set ALONE, 0
	.set CALLING, 1			// one thread waits in the ticker for others to show up
	.set CROWDED, 2

// The private block after the counters, and the table that follows it.
	.set PATIENCE, 8		// after so many tickets, a turn is taken to be abandoned
	.set RESTS, 12			// how many waits a thread lets pass before it takes a ticket
// A thread's line of that table. Each pass takes a STEP from WAIT. It is the thread's turn while
// that is negative. It wraps to positive after 4096 passes, and a pass that finds zero calls the ticker.
	.set WAIT, 0
	.set HELD, 4			// the ticket of the thread's turn, or 0
	.set RESTING, 8
	.set STEP, 1<<19

	.set CROWD_LASTS, 2048		// tickets after the last meeting
	.set GAP, 6			// tickets between two turns, since a turn costs more than counting alone
	.set LINGER, 32			// pauses
	.set SLACK, 1024		// how far a ticket may be behind one that a faster thread stored

	.set SYS_mkdirat, 34
	.set SYS_unlinkat, 35
	.set SYS_linkat, 37
	.set SYS_openat, 56
	.set SYS_close, 57
	.set SYS_lseek, 62
	.set SYS_read, 63
	.set SYS_write, 64
	.set SYS_writev, 66
	.set SYS_pread, 67
	.set SYS_sched_getaffinity, 123
	.set SYS_rt_sigprocmask, 135
	.set SYS_getuid, 174
	.set SYS_geteuid, 175
	.set SYS_getgid, 176
	.set SYS_getegid, 177
	.set SYS_gettid, 178
	.set SYS_munmap, 215
	.set SYS_mmap, 222
	.set SYS_prlimit, 261
	.set SYS_renameat2, 276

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
	.set EBADMSG, 74		// here: the file is not this build's
	.set EDQUOT, 122

// The stub's frame holds two names and a buffer. A folder's name is cut at PATH_MAX,
// which the kernel refuses as too long, and the file's name has room after that.
	.set NAME_SIZE, PATH_MAX + 512
	.set FRAME_SIZE, 4*BLOCK
	path .req x25
	temp_path .req x26
	buffer .req x27
	image .req x28			// the run-time address of the image's base
	file .req x19			// the open file

	.macro sys name
	mov x8, #SYS_\name
	svc #0
	.endm

// Pushes two registers of the caller's, and pops them again.
	.macro save first, second
	stp \first, \second, [sp, #-16]!
	.cfi_adjust_cfa_offset 16
	.cfi_rel_offset \first, 0
	.cfi_rel_offset \second, 8
	.endm
	.macro restore first, second
	ldp \first, \second, [sp], #16
	.cfi_adjust_cfa_offset -16
	.cfi_restore \first
	.cfi_restore \second
	.endm

// A routine starts with `routine`. One that calls others goes on with `enter`, and returns through `leave`.
	.macro routine name
	.cfi_endproc
\name:	.cfi_startproc
	.endm
	.macro enter
	save x29, x30
	.endm
	.macro leave
	restore x29, x30
	ret
	.endm

// Loads the run-time address that a parameter names.
	.macro address register, parameter
	ldr \register, \parameter
	add \register, \register, image
	.endm

// Adds an amount to the count at an address, atomically. The lowest byte counts ones, and the others count units of 128.
	.macro add_count address, amount, temp, status
.Lagain\@:
	ldxr \temp, [\address]
	and x\status, \temp, #0xff
	add x\status, x\status, \amount
	and \temp, \temp, #~0xff
	add \temp, \temp, x\status, lsl #1
	bfxil \temp, x\status, #0, #7
	and \temp, \temp, #~0x80
	stxr w\status, \temp, [\address]
	cbnz w\status, .Lagain\@
	.endm

// Moves x0 from a site to the count of the target in x1, claiming the first free slot
// if it has none. Without a slot that is the site's last word. Clobbers x2, and keeps the flags.
	.macro find_slot
	.rept SLOTS
	add x0, x0, #8
	ldr x2, [x0]
	cbnz x2, 8f
7:	ldxr x2, [x0]
	cbnz x2, 8f
	stxr w2, x1, [x0]
	cbnz w2, 7b
	mov x2, x1
8:	eor x2, x2, x1
	cbz x2, .Lfound\@
	add x0, x0, #8
	.endr
	add x0, x0, #8
.Lfound\@:
	sub x0, x0, #8
	.endm

// Counts the target in x1 at the site in x0, and ends with the macro `finish`. Clobbers x0 to x3, and keeps the flags.
	.macro count_target finish
	adr x2, base
	ldr x3, own_address
	sub x1, x1, x2
	add x1, x1, x3
	ldr x2, [x0, #8]
	eor x2, x2, x1
	cbnz x2, 3f
	// This counts as a probe does.
1:	ldrb w2, [x0]
	add x2, x2, #1
	strb w2, [x0]
	tbz x2, #7, 2f
	ldxr x2, [x0]
	add x2, x2, #128
	stxr wzr, x2, [x0]
2:	\finish
3:	ldr x2, image_start		// and so no target is 0, the mark of a free slot
	ldr x3, image_end
	sub x2, x2, x1
	sub x3, x1, x3
	and x2, x2, x3
	tbnz x2, #63, 4f
	add x0, x0, #SLOTS*16
	b 1b
4:	find_slot
	b 1b
	.endm

	.text
// RuntimeConfig.Configure fills these in. Addresses count from the image's base.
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

// Counts the target in the second word of the stack, at the site in the third. It keeps all registers and the flags.
	.globl recorder
	.p2align 6
recorder:
	.cfi_startproc
	bti c
	save x0, x1
	save x2, x3
	ldp x1, x0, [sp, #32+8]
	.macro pop_and_return
	.cfi_remember_state
	restore x2, x3
	restore x0, x1
	ret
	.cfi_restore_state
	.endm
	count_target pop_and_return

// The same for Go code, with the site in x17 and the target in x27. It uses no stack, and clobbers x19 to x22.
	.globl goRecorder
	routine goRecorder
	bti c
	mov x19, x0
	mov x20, x1
	mov x21, x2
	mov x22, x3
	mov x0, x17
	mov x1, x27
	.macro move_back_and_return
	mov x0, x19
	mov x1, x20
	mov x2, x21
	mov x3, x22
	ret
	.endm
	count_target move_back_and_return

// ---- Taking turns ----
//
// Every visit of the ticker takes a numbered ticket. If a thread sees the holder of the
// ticket before its own leave, then the two run at once: a signal handler or a coroutine
// could never see that. Only this proof makes the mode CROWDED, so a lone thread counts
// every pass. The ticker reads no clock and makes no system call, which a sandbox may forbid.
// A ticket is taken with acquire and given up with release, so that a thread can't see an older one leave after it has entered.
//
// The second word of the stack holds the address of the gate's word, plus 1 if the pass has not
// been counted. It becomes 0 if the pass is not to be. This keeps all registers and the flags.
	control .req x2
	private .req x3
	line .req x4
	ticket .req w5
	gate .req x6

	.macro set_mode mode
	mov w0, #\mode
	strb w0, [control, #MODE]
	.endm
	.macro compare_mode mode
	ldrb w0, [control, #MODE]
	cmp w0, #\mode
	.endm

// Go code jumps here, with the way back and the ticker's word 32 bytes under the stack pointer. The first becomes x27's value.
	.globl goTicker
	routine goTicker
	.cfi_undefined x30
	bti j
	sub sp, sp, #32
	str x30, [sp, #16]
	bl .Lticker
	ldr x30, [sp]
	str x27, [sp]
	mov x27, x30
	ldr x30, [sp, #16]
	add sp, sp, #32
	ret x27

	.globl ticker
	routine ticker
.Lticker:
	bti c
	save x0, x1
	save x2, x3
	save x4, x5
	save x6, x7
	save x8, x9
	mrs x9, nzcv
	ldr gate, [sp, #80+8]
	adr control, base
	ldr x0, own_address
	ldr x1, counters
	sub control, control, x0
	add control, control, x1
	ldr private, counters_size
	add private, private, control
	add line, sp, #80+16
	ubfx line, line, #14, #14
	add line, private, line, lsl #6
	add line, line, #BLOCK
	tbz gate, #0, .Lenter
	compare_mode CROWDED
	b.ne .Lenter
	ldr w0, [line, #HELD]
	cbnz w0, .Lenter
	ldr ticket, [line, #RESTING]
	subs ticket, ticket, #1
	str ticket, [line, #RESTING]
	b.pl .Lwait
	ldr w0, [private, #RESTS]
	str w0, [line, #RESTING]

.Lenter:
	add x7, control, #ENTERED
1:	ldaxr ticket, [x7]		// the ticket before ours
	add w0, ticket, #1
	stxr w1, w0, [x7]
	cbnz w1, 1b
	add x7, control, #LEFT
	compare_mode CROWDED
	b.ne 1f
	ldr w1, [control, #PROVED]
	add w0, ticket, #SLACK
	sub w0, w0, w1
	cmp w0, #SLACK+CROWD_LASTS/2
	b.lo .Lleave
	cmp w0, #SLACK+CROWD_LASTS
	b.lo 1f
	set_mode ALONE
1:	ldar w0, [x7]
	cmp w0, ticket
	b.eq .Lnobody
	mov w1, #2*LINGER
1:	isb
	ldar w0, [x7]
	cmp w0, ticket
	b.eq 2f
	subs w1, w1, #1
	b.ne 1b
	b .Lleave
2:	str ticket, [control, #PROVED]
	compare_mode CROWDED
	b.eq .Lleave
	mov w0, #1
	strb w0, [control, #RACED]
	set_mode CROWDED
	b .Lleave

	// Stay a moment to be met. While the mode is CALLING, each gate sends its thread here.
.Lnobody:
	compare_mode CROWDED
	b.eq 1f
	tbnz gate, #0, 3f		// called, but the caller has gone, or was killed
	set_mode CALLING
1:	mov w1, #LINGER
2:	isb
	subs w1, w1, #1
	b.ne 2b
3:	compare_mode CALLING
	b.ne .Lleave
	set_mode ALONE

.Lleave:
	add ticket, ticket, #1
	stlr ticket, [x7]
	tbz gate, #0, .Ldone
	compare_mode CROWDED
	b.eq 1f
	str wzr, [line, #WAIT]
	b .Lcount
1:	ldr w8, [private, #PATIENCE]
	add x7, control, #GRANTED
	ldr w1, [x7]
	ldr w0, [line, #HELD]
	cbz w0, 1f
	// A thread that has had its turn frees it, and waits again so that another gets the next.
	str wzr, [line, #HELD]
	cmp w0, w1
	b.ne .Lwait
	add w1, ticket, #GAP
	sub w1, w1, w8
	str w1, [x7]
	b .Lwait
1:	sub w8, w8, ticket
	add w8, w8, w1			// tickets until the turn is abandoned
	sub w8, w8, #1
	cmp w8, #SLACK
	b.lo .Lwait
	ldxr w0, [x7]
	cmp w0, w1
	b.ne .Lwait
	stxr w0, ticket, [x7]
	cbnz w0, .Lwait
	str ticket, [line, #HELD]
	mov w0, #-STEP
	str w0, [line, #WAIT]
.Lcount:
	sub gate, gate, #1
	add_count gate, #1, x0, 1
	b .Ldone

	// The wait is 2048 to 4095 passes. It varies so as not to keep step with a loop.
.Lwait:
	mov w0, #0x79b1
	movk w0, #0x9e37, lsl #16
	mul w0, w0, ticket
	lsr w0, w0, #2
	orr w0, w0, #2048*STEP
	and w0, w0, #-STEP
	str w0, [line, #WAIT]
	str xzr, [sp, #80+8]
.Ldone:
	msr nzcv, x9
	restore x8, x9
	restore x6, x7
	restore x4, x5
	restore x2, x3
	restore x0, x1
	ret

// ---- Starting ----

	.macro start_stub name, has_caller
	.globl \name\()Start, \name\()Leave
	routine \name\()Start
	.if !\has_caller
	.cfi_undefined x30
	.endif
	bti jc
	stp x29, x30, [sp, #-16]!
	.cfi_adjust_cfa_offset 16
	.if \has_caller
	.cfi_rel_offset x30, 8
	.endif
	bl start
	ldp x29, x30, [sp], #16
	.cfi_adjust_cfa_offset -16
	.if \has_caller
	.cfi_restore x30
	.endif
\name\()Leave:
	ret				// room for a jump to the code that the stub stands in for
	udf #0
	udf #0
	.endm

	start_stub program, 0
	start_stub library, 1

// This keeps the arguments and all that a callee must, and the routines below it keep nothing. They use no register from x9 to x18.
	routine start
	enter
	save x0, x1
	save x2, x3
	save x4, x5
	save x6, x7
	save x8, x19
	save x20, x21
	save x22, x23
	save x24, x25
	save x26, x27
	save x28, x18
	ldr x3, is_library
	cbnz x3, 1f
	ldr x0, [sp, #12*16]		// the kernel's stack: argc, argv, 0, envp
	add x1, sp, #12*16+8
	add x2, x1, x0, lsl #3
	add x2, x2, #8
1:	sub sp, sp, #FRAME_SIZE
	.cfi_adjust_cfa_offset FRAME_SIZE
	mov buffer, sp
	add path, buffer, #BLOCK
	mov x3, #NAME_SIZE
	add temp_path, path, x3
	adr image, base
	ldr x3, own_address
	sub image, image, x3

	bl choose_folder
	bl prepare_turns
	bl map_file
	tbz x0, #63, 2f
	bl warn

2:	add sp, sp, #FRAME_SIZE
	.cfi_adjust_cfa_offset -FRAME_SIZE
	restore x28, x18
	restore x26, x27
	restore x24, x25
	restore x22, x23
	restore x20, x21
	restore x8, x19
	restore x6, x7
	restore x4, x5
	restore x2, x3
	restore x0, x1
	leave

// Fills in the private block. The number of processors bounds how many tickets are taken during one turn.
	routine prepare_turns
	mov x0, #0
	mov x1, #BLOCK
	mov x2, buffer
	sys sched_getaffinity
1:	subs x0, x0, #8
	b.mi 2f
	ldr x1, [buffer, x0]
	cbz x1, 1b
	clz x1, x1			// the highest number, since each process may have been given one processor
	add x0, x0, #8
	lsl x0, x0, #3
	sub x0, x0, x1
	b 3f
2:	mov x0, #16
3:	address x2, counters
	ldr x1, counters_size
	add x2, x2, x1
	lsr w1, w0, #4
	str w1, [x2, #RESTS]
	add w1, w1, #1
	udiv w0, w0, w1
	add w0, w0, w0, lsl #2
	add w0, w0, #4
	str w0, [x2, #PATIENCE]
	ret

// ---- Choosing the folder ----

// Leaves the folder's name in path. w0, x1 and x2 may be argc, argv and envp.
	routine choose_folder
	enter
	strb wzr, [path]
	ldr x3, use_environment
	cbz x3, 1f
	bl folder_from_environment
	ldrb w0, [path]
	cbnz w0, 2f
1:	address x1, default_folder
	bl set_path
	ldrb w0, [path]
	cbnz w0, 2f
	bl folder_of_image
2:	leave

	routine folder_from_environment
	enter
	mov w20, w0
	sub x21, x1, #8
	mov x22, x2
	// The caller of a set-ID program must not choose where it makes files.
	.irp id, uid, gid
	sys get\id
	mov x2, x0
	sys gete\id
	cmp x0, x2
	b.ne 3f
	.endr
	// glibc passes arguments to DT_INIT and musl does not. A real argv follows argc.
	mov x1, x21
	bl is_unreadable
	b.eq 2f
	ldr x0, [x21]
	cmp x0, x20
	b.ne 2f
	cbz x22, 3f			// after clearenv
1:	mov x1, x22
	bl is_unreadable
	b.eq 2f
	ldr x20, [x22], #8
	cbz x20, 3f
	and x1, x20, #-8		// whole words only, as a short string may end its mapping
	bl is_unreadable
	b.eq 2f
	mov x1, x20
	bl skip_variable_name
	b.ne 1b
	bl set_path
	b 3f
2:	bl folder_from_proc_environ
3:	leave

// Says "equal" if the word at x1 can't be read. The kernel copies the signal mask
// in before it rejects the made-up operation.
	routine is_unreadable
	cmp x1, #0
	b.eq 1f
	mov x0, #-1
	mov x2, #0
	mov x3, #8
	sys rt_sigprocmask
	cmn x0, #EFAULT
1:	ret

// Says "equal", and moves x1 to the value, if the string at x1 sets our variable.
	routine skip_variable_name
	adr x0, variable
	mov x2, #variable_end-variable
// The same for the x2 bytes at x0.
compare_bytes:
	ldrb w3, [x0], #1
	ldrb w4, [x1], #1
	cmp w3, w4
	b.ne 1f
	subs x2, x2, #1
	b.ne compare_bytes
1:	ret

	routine folder_from_proc_environ
	enter
	adr x1, proc_environ
	bl open_records
	tbnz x0, #63, 3f
1:	mov w6, #0
	bl read_record
	b.le 2f
	mov x1, temp_path
	bl skip_variable_name
	b.ne 1b
	bl set_path
2:	bl close_file
3:	leave

// Finds the file that this code was mapped from. Unlike /proc/self/exe, that is
// right for a library, and for a program started through ld.so.
	routine folder_of_image
	enter
	mov w0, #'.'			// without /proc, the working folder
	strh w0, [path]
	adr x1, proc_maps
	bl open_records
	tbnz x0, #63, 6f
1:	mov w6, #'\n'
	bl read_record
	b.le 5f
	mov x1, temp_path		// "start-end perms offset device inode path", in address order
	bl parse_hex
	bl parse_hex
	adr x0, base
	cmp x0, x2
	b.hs 1b
2:	ldrb w0, [x1], #1
	cbz w0, 5f
	cmp w0, #'/'
	b.ne 2b
	sub x1, x1, #1
	bl set_path
3:	ldrb w1, [x0, #-1]!
	cmp w1, #'/'
	b.ne 3b
	strb wzr, [x0, #1]
5:	bl close_file
6:	leave

// Reads hex digits at x1 into x2, and skips the space or dash after them.
	routine parse_hex
	mov x2, #0
1:	ldrb w0, [x1], #1
	subs x0, x0, #'0'
	b.lo 3f
	cmp x0, #9
	b.ls 2f
	sub x0, x0, #'a'-'0'-10
2:	add x2, x0, x2, lsl #4
	b 1b
3:	ret

// Opens the file named at x1 for reading. The bytes of the buffer from x20 to x21 are still to be read.
	routine open_records
	mov x20, #0
	mov x21, #0
	mov x2, #0
// Opens the file named at x1 with the flags in x2, as file.
open_file:
	mov x0, #AT_FDCWD
	orr x2, x2, #O_CLOEXEC
	mov x3, #0666
	sys openat
	mov file, x0
	ret

// Closes the file and keeps x0.
	routine close_file
	mov x1, x0
	mov x0, file
	sys close
	mov x0, x1
	ret

// Reads up to the byte w6 into temp_path, as a string that is cut if too long.
// The flags say "greater" unless the file has ended.
	routine read_record
	mov x7, #0
1:	cmp x20, x21
	b.lo 2f
	mov x0, file
	mov x1, buffer
	mov x2, #BLOCK
	sys read
	cmp x0, #0
	b.le 4f
	mov x20, #0
	mov x21, x0
2:	ldrb w0, [buffer, x20]
	add x20, x20, #1
	cmp w0, w6
	b.eq 3f
	mov x1, #NAME_SIZE-1
	cmp x7, x1
	b.hs 1b
	strb w0, [temp_path, x7]
	add x7, x7, #1
	b 1b
3:	strb wzr, [temp_path, x7]
	cmp x21, #0
4:	ret

// Copies the string at x1 to path, and leaves x0 at its end.
	routine set_path
	mov x0, path
	mov x2, #PATH_MAX
// The same to x0, for at most x2 bytes.
copy_string:
	ldrb w3, [x1], #1
	cbz w3, 1f
	strb w3, [x0], #1
	subs x2, x2, #1
	b.ne copy_string
1:	strb wzr, [x0]
	ret

// Moves x0 to the end of its string.
	routine end_of_string
	ldrb w3, [x0], #1
	cbnz w3, end_of_string
	sub x0, x0, #1
	ret

// ---- The counter file. These return a negative errno in x0 on failure. ----

// Returns the size of the whole file in x2.
	routine file_size
	ldr x2, counters_size
	ldr x3, description_size
	add x2, x2, x3
	add x2, x2, #LARGE_PAGE
	ret

	.macro open_counters
	mov x1, path
	mov x2, #O_RDWR
	bl open_file
	.endm

// Maps the file's counters at x0.
	.macro map_counters flags
	ldr x1, counters_size
	mov x2, #PROT_READ_WRITE
	mov x3, #\flags
	mov x4, file
	mov x5, #LARGE_PAGE
	sys mmap
	.endm

	routine map_file
	enter
	mov x0, path
	bl end_of_string
	ldrb w1, [x0, #-1]
	cmp w1, #'/'
	b.eq 1f
	mov w1, #'/'
	strb w1, [x0], #1
1:	address x1, file_name
	mov x2, #255
	bl copy_string

	open_counters
	cmn x0, #ENOENT
	b.ne 2f
	bl make_folders
	bl create_file
	tbnz x0, #63, 4f
	open_counters
2:	tbnz x0, #63, 4f
	bl check_file
	tbnz x0, #63, 3f

	mov x0, #0
	map_counters MAP_SHARED
	tbnz x0, #63, 3f
	mov x20, x0
	mov w1, #ALONE			// the crowd may be long gone, and if not it soon shows again
	strb w1, [x20, #MODE]
	bl add_early_counts
	address x0, counters
	map_counters MAP_SHARED|MAP_FIXED
	mov x21, x0
	mov x0, x20
	sys munmap			// x1 is still the size
	mov x0, x21
3:	bl close_file
4:	leave

// Makes each folder on the path. A failure shows when the file is made.
	routine make_folders
	mov x20, path
	mov x1, path
	mov x2, #0777
1:	ldrb w3, [x20, #1]!
	cbz w3, 2f
	cmp w3, #'/'
	b.ne 1b
	strb wzr, [x20]
	mov x0, #AT_FDCWD
	sys mkdirat
	strb w3, [x20]
	b 1b
2:	ret

// Writes the file under a name of its own, then gives it the real name unless
// another process got there first. No one ever sees part of a file.
	routine create_file
	enter
	// A write past the limit on file sizes would raise SIGXFSZ.
	mov x0, #-1
	str x0, [buffer]
	mov x0, #0
	mov x1, #RLIMIT_FSIZE
	mov x2, #0
	mov x3, buffer
	sys prlimit
	bl file_size
	mov x0, #-EFBIG
	ldr x1, [buffer]
	cmp x2, x1
	b.hi 4f

	mov x0, temp_path
	mov x1, path
	mov x2, #NAME_SIZE-32
	bl copy_string
	mov w1, #'.'
	strb w1, [x0], #1
	// Thread IDs repeat across containers, so a name that is taken is stepped over.
	mov x20, x0
	sys gettid
	mov w21, w0
1:	mov x0, x20
	mov w1, w21
	add w21, w21, #1
	bl format_number
	mov x1, temp_path
	mov x2, #O_WRONLY|O_CREAT|O_EXCL
	bl open_file
	cmn x0, #EEXIST
	b.eq 1b
	tbnz x0, #63, 4f

	bl write_contents
	bl close_file
	mov x1, temp_path
	tbnz x0, #63, 3f
	mov x0, #AT_FDCWD
	mov x2, x0
	mov x3, path
	mov x4, #RENAME_NOREPLACE
	sys renameat2
	cbz x0, 4f
	mov x0, x2			// NFS has links, but not that kind of rename
	mov x4, #0
	sys linkat
	cmn x0, #EEXIST
	csel x0, x0, xzr, ne
3:	mov x20, x0
	mov x0, #AT_FDCWD
	mov x2, #0
	sys unlinkat
	mov x0, x20
4:	leave

// Writes w1 at x0 as a string of 8 decimal digits.
	routine format_number
	mov x2, #8
	mov w3, #10
	strb wzr, [x0, x2]
1:	udiv w4, w1, w3
	msub w5, w4, w3, w1
	add w5, w5, #'0'
	mov w1, w4
	subs x2, x2, #1
	strb w5, [x0, x2]
	b.ne 1b
	ret

// The zeros are really written: a store into a hole on a full disk raises SIGBUS.
	routine write_contents
	enter
	address x1, header
	ldr x2, header_size
	bl write_all
	tbnz x0, #63, 3f
	mov x0, #BLOCK
1:	subs x0, x0, #8
	str xzr, [buffer, x0]
	b.ne 1b
	mov x2, #BLOCK
	ldr x0, header_size
	sub x2, x2, x0
	ldr x20, counters_size
	add x20, x20, #LARGE_PAGE
2:	mov x1, buffer
	bl write_all
	tbnz x0, #63, 3f
	mov x2, #BLOCK
	subs x20, x20, x2
	b.ne 2b
	address x1, description
	ldr x2, description_size
	bl write_all
3:	leave

// Writes x2 bytes from x1 to the file.
	routine write_all
	mov x0, file
	sys write
	tbnz x0, #63, 1f
	add x1, x1, x0
	subs x2, x2, x0
	b.ne write_all
1:	ret

	routine check_file
	enter
	mov x0, file
	mov x1, #0
	mov x2, #SEEK_END
	sys lseek
	bl file_size
	cmp x0, x2
	b.ne 1f
	mov x0, file
	mov x1, buffer
	ldr x2, header_size
	mov x3, #0
	sys pread
	cmp x0, x2
	b.ne 1f
	address x0, header
	bl compare_bytes
1:	mov x0, #-EBADMSG
	csel x0, x0, xzr, ne
	leave

// Adds the private count at x4 to the one at x0. Clobbers x1 to x3.
	.macro add_early_count
	ldr x1, [x4]
	cbz x1, .Lnone\@
	and x2, x1, #0xff
	lsr x1, x1, #8
	add x1, x2, x1, lsl #7
	add_count x0, x1, x2, 3
.Lnone\@:
	.endm

// Adds to the file, mapped at x20, what ifunc resolvers, preinit functions and
// other libraries' constructors counted in private memory.
	routine add_early_counts
	address x4, counters
	sub x5, x20, x4			// from a private word to the file's
	ldr x6, plain_counters
	add x6, x4, x6, lsl #3
	ldr x7, counters_size
	add x7, x7, x4
	sub x7, x7, #SITE_SIZE		// the last place where a site fits
	add x4, x4, #CONTROL_SIZE
	b 2f
1:	add x0, x4, x5
	add_early_count
	add x4, x4, #8
2:	cmp x4, x6
	b.lo 1b

3:	cmp x6, x7
	b.hi 6f
	add x4, x6, #SLOTS*16
	add x0, x4, x5
	add_early_count
	mov x4, x6
4:	ldr x1, [x4, #8]
	cbz x1, 5f
	add x0, x6, x5
	find_slot
	add_early_count
	add x4, x4, #16
	sub x0, x4, x6
	cmp x0, #SLOTS*16
	b.lo 4b
5:	add x6, x6, #SITE_SIZE
	b 3b
6:	ret

// ---- The warning ----

// Adds an iovec for the string at x1 to the list that ends at x21.
	.macro add_piece
	mov x0, x1
	bl end_of_string
	sub x0, x0, x1
	stp x1, x0, [x21], #16
	.endm

// Prints one line about the path and the negative errno in x0.
	routine warn
	enter
	neg w20, w0
	mov x0, temp_path
	mov w1, w20
	bl format_number
	mov x21, buffer
	adr x1, warning_start
	add_piece
	mov x1, path
	add_piece
	adr x0, reasons-1
1:	ldrb w2, [x0, #1]
	add x1, x0, #2
	mov x0, x1
	bl end_of_string
	cbz w2, 2f
	cmp w2, w20
	b.ne 1b
	strb wzr, [temp_path, #5]	// a known reason needs no number
2:	add_piece
	add x1, temp_path, #5
	add_piece
	adr x1, warning_end
	add_piece
	mov x0, #2
	mov x1, buffer
	mov x2, #5
	sys writev
	leave
	.cfi_endproc

	.include "../runtime_texts.asm"
