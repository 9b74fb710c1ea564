package sframe

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

const oldAddr, newAddr, newCode = 0x2000, 0x9000, 0x8000

// The rules say that the CFA is 8 or 16 bytes above the stack pointer.
const shallow, deep = "\x03\x08", "\x03\x10"

// sample encodes one function of 32 bytes at 0x1000, which is deep from 4 up to 20.
func sample(version, flags byte) []byte {
	rows := "\x00" + shallow + "\x04" + deep + "\x14" + shallow
	start := int64(0x1000 - oldAddr)
	if flags&startsFromField != 0 {
		const headerSize = 28
		start -= headerSize
	}
	var entry []byte
	if version == 3 {
		entry, _ = binary.Append(nil, binary.LittleEndian, []int64{start, 32})
		rows = "\x03\x00\x00\x00\x00" + rows
	} else {
		entry, _ = binary.Append(nil, binary.LittleEndian, []int32{int32(start), 32, 0, 3, 0})
		entry = entry[:entrySize(version)]
	}
	data, _ := binary.Append([]byte{0xe2, 0xde, version, flags, abiAMD64, 0, 0xf8, 0}, binary.LittleEndian, []uint32{1, 3, uint32(len(rows)), 0, uint32(len(entry))})
	return append(append(data, entry...), rows...)
}

// moved has the function's end first, then a jump back, its start, an inlined call, code with no rows, and a trap.
var moved = Code{Owns: func(_, addr vaddr.In) bool { return addr < 0x1020 }, Fragments: []addrmap.Fragment{{Function: 0x1000, Start: newCode, Size: 340, Pieces: []addrmap.Piece{
	{Old: 0x1010, New: newCode, OldSize: 16, Size: 16},
	{Old: 0x1004, New: newCode + 16, Size: 2, Kind: addrmap.Added},
	{Old: 0x1000, New: newCode + 18, OldSize: 8, Size: 8},
	{Old: 0x1008, New: newCode + 26, OldSize: 5, Size: 300, Kind: addrmap.Inlined},
	{Old: 0x0f00, New: newCode + 326, OldSize: 9, Size: 9},
	{Old: 0x101c, New: newCode + 335, OldSize: 4, Size: 4},
	{Old: 0x1020, New: newCode + 339, Size: 1, Kind: addrmap.Added},
}}}}

func TestRowsFollowTheirCode(t *testing.T) {
	for _, c := range [][2]byte{{1, sorted}, {2, sorted}, {2, startsFromField}, {3, sorted | startsFromField}} {
		before, err := Parse(sample(c[0], c[1]), oldAddr)
		if err != nil {
			t.Fatal(err)
		}
		after, err := Parse(before.Write(newAddr, moved), newAddr)
		if err != nil || after.version != c[0] || after.flags != c[1]|sorted {
			t.Fatalf("version %d: got %+v, %v", c[0], after, err)
		}
		for addr, want := range map[uint64]string{
			0x1003: shallow, 0x1004: deep, 0x1020: "",
			newCode + 3: deep, newCode + 4: shallow, newCode + 16: deep, newCode + 21: shallow, newCode + 22: deep,
			newCode + 325: deep, newCode + 326: "", newCode + 335: shallow, newCode + 339: shallow, newCode + 340: "",
		} {
			if _, got, _ := after.find(addr); string(got) != want {
				t.Errorf("version %d: the rule at %#x is %x, want %x", c[0], addr, got, want)
			}
		}
	}
}

func TestDamagedTables(t *testing.T) {
	good := sample(2, sorted)
	for size := range good {
		if _, err := Parse(good[:size], oldAddr); err == nil {
			t.Errorf("the first %d bytes were accepted", size)
		}
	}
	good[2] = 4
	if _, err := Parse(good, oldAddr); err == nil {
		t.Error("version 4 was accepted")
	}
}

func FuzzParse(f *testing.F) {
	for version := range byte(3) {
		f.Add(sample(version+1, version*2))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		before, err := Parse(data, oldAddr)
		if err != nil {
			return
		}
		after, err := Parse(before.Write(oldAddr, moved), oldAddr)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range before.functions {
			// Elsewhere a function may collide with the new code, or its address may wrap around.
			if f.start >= 0x1000 && f.start < oldAddr && len(before.functions) == 1 {
				_, want, _ := before.find(f.start)
				if _, got, _ := after.find(f.start); !bytes.Equal(got, want) {
					t.Errorf("the rule at %#x changed from %x to %x", f.start, want, got)
				}
			}
		}
	})
}
