// Package dwarf makes debug information follow moved code and data.
//
// DWARF says which addresses belong to each function, scope, variable location and source line.
// After a rewrite those are wrong, what was one range of code may have become many, and
// an inlined call needs entries of its own. So every unit is written anew, with all its tables.
//
// # Method
//
// A unit is copied in runs. Only the entries that hold addresses are decoded, and they may change their size:
//
//	before   code 5 | low_pc 0x1000   | high_pc 0x80          | name
//	after    code 9 | entry_pc 0x9000 | ranges -> a new list | name
//
// An entry starts with the code of its abbreviation, which declares its attributes. This entry has other
// attributes now, so code 9 is added to the unit's table. Where sizes change, an offsetMap notes how far the
// rest has moved. A reference is written with its old value, and put right from that map: at the unit's end
// if it stays within the unit, and otherwise once all units are placed. The indexes of names follow last.
//
// Entries are added for two things. An inlined copy becomes a DW_TAG_inlined_subroutine, with the callee's scopes,
// variables and lines. An old body in which cold blocks still run becomes a second entry for its function.
//
// # Addresses
//
// DWARF holds virtual addresses. Ranges become a vaddr.InRange where they are read, and are written from a
// vaddr.OutRange. Linkers give discarded code a tombstone in place of an address (0, 1, -1 or -2), and such
// a range becomes the zero range, which is not "live". A uint64 address in this package is always virtual.
//
// # Files
//
//	the whole update    update.go       loads the sections, runs the groups in parallel, stores the result
//	                    group.go        writes the units that share abbreviations, and places their tables
//	                    source.go       an old unit with its tables
//	                    section.go, table.go, compress.go
//	old -> new          moves.go        the address map, sorted by input address
//	                    translator.go   what becomes of an address or a range
//	                    offsets.go      where a unit's entries have gone
//	.debug_info         editor.go       walks a unit, and writes its entries
//	                    follow_entries.go, follow_lists.go, expression.go   what each attribute becomes
//	                    unit.go, abbrev.go, spec.go, entry.go   headers, abbreviations, their attributes, and values
//	added entries       node.go, repeat.go   entries that are made up, and old ones that are written again
//	                    oldbody.go      code that runs at its old address
//	                    coldpart.go     the cold fragment of a Go function, as Delve needs it
//	                    inline_copies.go   which unit describes each copy
//	                    inline_calls.go, inline_origins.go, inline_lines.go   its entries, those they refer to, and its rows
//	                    inline_imports.go   attributes and types from the callee's unit
//	                    inline_names.go, inline_statics.go   its further names, and variables that have namesakes
//	                    browser.go      reads the callee's unit
//	tables of a unit    addresses.go    .debug_addr
//	                    lists.go, listwriter.go   range and location lists, in four formats
//	                    lines.go        which rows a new line table gets
//	                    lineprogram.go, linefiles.go   their encoding, and the files in the header
//	other sections      aranges.go, gdbindex.go, names.go, pubnames.go, macros.go; package unwind writes .debug_frame
//	split DWARF         split.go        the unit that a skeleton stands for
//	                    dwopath.go      finds and names .dwo files
//	                    dwo.go, dwp.go  the two file formats
//	                    pack.go         joins .dwo files into a package
//	the format          codes.go, record.go
package dwarf
