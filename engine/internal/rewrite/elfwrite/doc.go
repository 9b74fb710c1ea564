// Package elfwrite writes the output's ELF file.
//
// A linked file has no spare room, and nothing that it loads may change its address, since not every
// reference can be found. So the input's segments are copied and patched, and all that is new comes after them:
//
//	[ input's segments, patched ][ new segments ][ sections that are not loaded ][ section table ]
//
// Only the program header table must grow near the start of the file; room.go says how. Tables that are
// written anew leave holes, which cut.go takes out or inset.go fills with code. offsets.go may give the file another order than memory has.
//
// A file is made in four steps. Each has a type, which only the step before it returns:
//
//	[New]             -> [Layout]    new segments and sections get their addresses
//	[Layout.Patch]    -> [Image]     the input refers to the new code; its sections can be edited or stripped
//	[Image.Finish]    -> [Finished]  headers, symbols and file offsets are decided
//	[Finished.Write]  -> [Written]   the bytes are in the file, so a debug file can be tied to them
//
// Callers give and get addresses as vaddr.In and vaddr.Out. A uint64 address in this package is a
// virtual one, as ELF headers hold it.
package elfwrite
