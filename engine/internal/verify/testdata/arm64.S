// The forms that a compiler makes only at times. Tests replace a `hole` by an instruction that the rewriter would have had to mind.
.macro hole n
  mov x15, #0x7000 + \n
.endm
.macro function name
  .p2align 4
  .globl \name
  .hidden \name
  .type \name, %function
\name:
  .cfi_startproc
.endm
.macro end name
  .cfi_endproc
  .size \name, . - \name
.endm
.macro enter
  paciasp
  .cfi_negate_ra_state
  stp x29, x30, [sp, #-32]!
  .cfi_def_cfa_offset 32
  .cfi_offset 29, -32
  .cfi_offset 30, -24
.endm
.macro leave
  ldp x29, x30, [sp], #32
  .cfi_restore 30
  .cfi_restore 29
  .cfi_def_cfa_offset 0
  autiasp
  .cfi_negate_ra_state
  ret
.endm

  .text
function switcher
  adrp x3, .Lcases
  add x3, x3, :lo12:.Lcases
  cbz w0, 1f
  hole 1
1:
  cmp w0, #3
  b.hi .Ldefault
  hole 2
  ldrb w1, [x3, w0, uxtw]
  adr x2, .Lzero
  add x1, x2, w1, sxtb #2
  br x1
.Lzero:
  bti j
  add w0, w0, #10
.Lone:
  bti j
  add w0, w0, #20
.Ltwo:
  bti j
  add w0, w0, #30
.Lthree:
  bti j
  add w0, w0, #40
.Ldefault:
  hole 3
  ret
end switcher
  .section .rodata
.Lcases:
  .byte 0, (.Lone - .Lzero) / 4, (.Ltwo - .Lzero) / 4, (.Lthree - .Lzero) / 4
  .text

// A case measures from the switch's origin, and is also reached in another way. So the function must stay.
function reuser
  mov x1, #0
  mov x2, #0
  adrp x3, .Lreused
  add x3, x3, :lo12:.Lreused
  cmp w0, #1
  b.hi .Lmeasure
  ldrb w1, [x3, w0, uxtw]
  adr x2, .Lplain
  add x1, x2, w1, sxtb #2
  br x1
.Lplain:
  bti j
  ret
.Lmeasure:
  bti j
  cbz x2, 1f
  sub w0, w2, w1
1:
  ret
end reuser
  .section .rodata
.Lreused:
  .byte 0, (.Lmeasure - .Lplain) / 4
  .text

// As the dynamic loader's resolver does, this takes an argument in x16, which a far forwarding jump would change.
function scratchUser
  bti c
  add w0, w16, #1
  add w0, w0, #2
  add w0, w0, #3
  ret
end scratchUser
scratchUser_end:

function viaScratch
  adrp x17, scratchUser
  add x17, x17, :lo12:scratchUser
  mov x16, #5
  br x17
end viaScratch

// An inlined copy would call the target, which takes only jumps.
function hopper
  br x1
end hopper

  .p2align 4
  .word 0, 0, 0, 0 // room for the hash of its type
function hopTarget
  bti j
  mov w0, #6
  ret
end hopTarget

function hopping
  enter
  .rept 3
  adrp x1, hopTarget
  add x1, x1, :lo12:hopTarget
  bl hopper
  .endr
  leave
end hopping

// The page is spilled, and used in another block.
function hoister
  sub sp, sp, #16
  .cfi_def_cfa_offset 16
  adrp x1, compared
  hole 4
  str x1, [sp, #8]
  cbz w0, 1f
  hole 5
1:
  ldr x2, [sp, #8]
  add x0, x2, :lo12:compared
  add sp, sp, #16
  .cfi_def_cfa_offset 0
  ret
end hoister

// A jump on "always" keeps a function in place.
function unmoved
  bti c
  b.al 1f
1:
  adrp x0, compared
  add x0, x0, :lo12:compared
  ret
end unmoved

// A label at its end pins a function's address, so it gets a forwarding jump.
function pinned
  hole 6
  add w0, w0, #1000
  add w0, w0, w0
  ret
end pinned
pinned_end:

function signer
  enter
  bl unmoved
  bl unmoved_number
  mov w0, #9
  leave
end signer
signer_end:

function constants
  adr x1, .Lseven
  ldr w0, [x1]
  ldr w1, .Lseven
  add w0, w0, w1
  ret
end constants
  .section .rodata
  .p2align 2
.Lseven:
  .word 7
  .text

// These are as a linker leaves them for the Cortex-A53's errata.
function veneered
  ldr w1, [x0]
  b .Lload
.Lloaded:
  ldr w3, [x0]
  b .Lmultiply
.Lmultiplied:
  ret
end veneered
  nop
.Lload:
  ldr w2, [x0, #4]
  b .Lloaded
.Lmultiply:
  madd x0, x1, x2, x1
  b .Lmultiplied

// The use of the stack pointer keeps a function from being inlined.
function locker
  mov x13, sp
  .rept 3
  hole 7
  cbz x0, 2f
  hole 8
  cbz x0, 2f
  .rept 17
  add x14, x14, #1
  .endr
  .endr
1:
  ldaxr w1, [x0]
  cbz w1, 2f
  stlxr w2, w1, [x0]
  cbnz w2, 1b
2:
  mov w0, #3
  ret
end locker

function leaf
  hole 9
  cmp w0, #2
  b.eq 1f
  add w0, w0, #9
  ret
1:
  str x0, [sp, #-16]!
  .cfi_def_cfa_offset 16
  ldr x0, [sp], #16
  .cfi_def_cfa_offset 0
  ret
end leaf

function inlining
  enter
  .rept 5
  bl leaf
  .endr
  leave
end inlining

function marking
  enter
  .rept 3
  cbz w0, 1f
  bl signer
1:
  hole 10
  .endr
  leave
end marking

function jumper
  adrp x1, 1f
  add x1, x1, :lo12:1f
  hole 11
  adrp x2, 2f
  add x2, x2, :lo12:2f
  adrp x3, 3f
  add x3, x3, :lo12:3f
  cmp w0, #1
  csel x1, x1, x2, lo
  csel x4, x1, x3, ls
  hole 12
  br x4
1:
  bti j
  b pinned
2:
  bti j
  cbz w0, pinned
  b unmoved_number
3:
  bti j
  cbnz w0, unmoved_number
  ret
end jumper

function unmoved_number
  hole 13
  b.al 1f
1:
  mov w0, #4
  ret
end unmoved_number

function looker
  mov x13, sp
  adrp x9, compared
  add x9, x9, :lo12:compared
  hole 14
  mov w0, #1
  ret
end looker

#ifdef START
// The toolchain's start files have no landing pads.
function _start
  .cfi_undefined x30
  bti c
  mov x5, x0
  ldr x1, [sp]
  add x2, sp, #8
  mov x6, sp
  adrp x0, main
  add x0, x0, :lo12:main
  mov x3, #0
  mov x4, #0
  bl __libc_start_main
  brk #1
end _start
#endif

#ifdef LONG
// This crosses the end of a page, wherever it lies.
function long
  .rept 1030
  hole 15
  .endr
  ret
end long
#endif

  .section .note.GNU-stack, "", %progbits
