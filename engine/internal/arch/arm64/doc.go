// Package arm64 holds all that postlink knows about AArch64: its instructions, the fields in them that hold
// addresses, and its relocation types.
//
// Every instruction is one word, and only a few classes of them depend on their place, so finding those is easy.
// What is hard is that a word has no room for an address:
//
//   - A branch reaches 128 MiB, and a conditional one 1 MiB or 32 KiB.
//   - Any other address is built in two steps, a page and the rest, which may lie far apart.
//   - A switch's table may have entries of one or two bytes, which count from an instruction.
//
// The files are named for their jobs:
//
//	decode*       control flow, memory operands, and the registers that an instruction reads and writes
//	forms         a table by which the loops over all code skip most instructions
//	arch          the numbers that the stages need
//	listing       the decoded instructions of one function
//	track*        which addresses the registers hold at each instruction
//	scan*         the one pass over all code, which pairs the halves of addresses
//	dispatch      the instructions of a switch
//	jumps         the proof that an indirect jump goes only through a table or to a label
//	rewrites      new code for what does not reach from a new place
//	errata        the sequences that a Cortex-A53 gets wrong
//	follow*       what one instruction does with a code address, to find programs that inspect their own code
//	patterns      code that shows what a function is for
//	inlining      which instructions may be copied into a caller
//	shape         instructions without their registers and constants, to match a profile to another build
//	relocations   what each relocation type means
//	far           branches that reach further than 128 MiB
//	probe*        the code that counts, in Go programs too, and the registers that it may borrow
//	runtime*      what instrumented code runs on
//	encode        jumps, calls, NOPs and fields
//
// The encodings are those of the Arm Architecture Reference Manual, "A64 instruction set encoding".
package arm64
