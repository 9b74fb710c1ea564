// Package unwind keeps moved code unwindable.
//
// To throw an exception or take a backtrace, a runtime must find the caller's frame from any
// instruction. The tables that tell it how are keyed by address, and each entry builds on the one
// before it. Once a function's blocks are reordered or split, those tables are wrong, and they
// can't be patched: they have to be written anew.
//
//	.eh_frame_hdr     .eh_frame                               .gcc_except_table
//	address -> FDE    FDE: a range of code, and CFI for it -> LSDA: call site -> landing pad, types caught
//	                   '-> CIE: what many FDEs share
//
// An FDE (frame description entry) holds CFI (call frame instructions): a small program such as
// "advance 1 byte; the frame is now 16 bytes deep". Running it gives rows. A row has the rules for
// a range of addresses: how to compute the CFA (canonical frame address, the stack pointer before
// the call), and where each of the caller's registers is saved. An FDE names a CIE (common
// information entry), and may name an LSDA (language-specific data area), which the language's
// personality routine reads to find the code that handles an exception.
//
// So we run the input's CFI to get rows, look up the row of each piece of the output, and encode
// the differences between neighbours. Call sites follow their code in the same way.
//
//	input    A: CFA = sp+8     B: CFA = sp+32    C: CFA = sp+8
//	output   A: CFA = sp+8     C: (no change)    B: CFA = sp+32
//
// The old code stays runnable, so the input's records are kept, and the new ones are added to them.
//
//	[Parse]           indexes .eh_frame                  table.go, cie.go, encoding.go
//	[Table.Load]      decodes one function               frame.go, cfi_read.go, interpreter.go, rows.go, lsda_read.go, lsda_merge.go
//	[Frame.Describe]  encodes one fragment of it         describe.go, cfi_write.go, probes.go, callsites.go
//	[Table.Write]     lays out the new sections          write.go, lsda_write.go, relocate.go
//	[DebugFrames]     does all that for .debug_frame     debugframe.go
//
// Where a forwarding jump covers several instructions, shorten.go and signing.go change the old FDE.
//
// All that depends on the processor comes in through arch.go.
package unwind
