// Package dwarf makes debug information follow moved code and data.
//
// DWARF says which addresses belong to each function, scope, variable location and source line.
// After a rewrite those are wrong, and what was one range of code may have become many. The new facts
// need more bytes than the old. But the entries of .debug_info refer to each other by offset, and so
// do the name indexes and other files, so an entry that grew would break references everywhere.
//
// # Method
//
// Every entry keeps its offset and its size, and so no reference has to change. Whatever needs more
// room is appended to another section, and the entry is edited in place to point there:
//
//	before   code 5 | low_pc 0x1000 (8 bytes)   | high_pc 0x80 (8 bytes)         | name
//	after    code 9 | entry_pc 0x9000 (8 bytes) | ranges -> a new list (4 bytes) | name | filler (4 bytes)
//
// An entry starts with the code of its abbreviation, which declares its attributes. This entry has other
// attributes now, so its unit gets a copy of its abbreviation table, with code 9 added. Bytes that are
// left over go into a filler: a vendor attribute (atFiller) that readers skip. A changed unit also gets a
// new line table, a new address table and new lists, each after the old content of its section.
// Units in which nothing has moved are left as they are.
//
// The method has three costs. The tables that were replaced stay in the file, unused. No entry can be
// added, so a call that we inline gets none. And an entry may have no room for its new value: a single
// address is then dropped, while a scope that can't name its list makes the update fail.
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
//	                    group.go        the units that share tables, and what they append
//	                    section.go, compress.go
//	old -> new          moves.go        the address map, sorted by input address
//	                    translator.go   what becomes of an address or a range
//	.debug_info         editor.go       walks a unit, and stores entries over their old bytes
//	                    follow_entries.go, follow_lists.go, expression.go   what each attribute becomes
//	                    unit.go, abbrev.go, entry.go   headers, abbreviations and attributes
//	tables of a unit    addresses.go    .debug_addr
//	                    lists.go        range and location lists, in four formats
//	                    lines.go        which rows a new line table gets
//	                    lineprogram.go  their encoding
//	lookup by address   aranges.go, gdbindex.go; package unwind writes .debug_frame
//	split DWARF         split.go        edits the unit that a skeleton stands for
//	                    dwopath.go      finds and names .dwo files
//	                    dwo.go, dwp.go  the two file formats
//	the format          codes.go, record.go
package dwarf
