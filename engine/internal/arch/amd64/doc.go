// Package amd64 holds all that postlink knows about x86-64: its instructions, the fields in them
// that hold addresses, and its relocation types.
//
// Moving code means finding every address in it, and a linked program no longer says where those
// are. An x86-64 instruction is 1 to 15 bytes long, and only decoding it from its first byte shows
// which of its bytes are an address:
//
//	48 83 3d  f9 2f 00 00  00      cmpq $0, flag(%rip)
//	opcode    the field    imm     the field counts from the end of the instruction
//
// postlink copies instructions and patches such fields, so it never needs their full meaning.
// [Decode] finds only the length, the control flow and the fields, as it runs on every instruction
// of the program. The methods of [Inst] work out the rest on request. Those that take code expect
// it to start at the instruction.
//
// The files are named for their jobs:
//
//	decode*       lengths, operands, and the registers and flags that an instruction changes
//	arch          the numbers that the stages need
//	scan          the one pass over all code, which finds references and hashes
//	field         how an instruction holds an address
//	relocations   what each relocation type means
//	listing       the decoded instructions of one function
//	idioms        small patterns of compilers' code, which jumps* and follow* match
//	patterns      code that shows what a function is for, such as padding, a type hash or a PLT entry
//	anchor        how the large code model finds the GOT
//	jump*         switch tables, and the proof that an indirect jump goes only through one or to a label
//	follow*       what one instruction does with a code address, to find programs that inspect their own code
//	shape*        instructions without their registers and constants, to match a profile to another build
//	profiling     what importing another tool's profile asks about instructions
//	encode        jumps, calls and NOPs
//	linking       the instruction that tells gprof where the code ends
//	unwind        DWARF's numbers for registers
//	inlin*        which instructions may be copied into a caller
//	probe*        the counting code that instrumentation inserts
//	runtime*      the start-up code and the routines that probes call
//
// The verifier may use only decode* and a few constants of encode, so that a wrong rule here is not also a wrong rule there.
package amd64
