package wire

import (
	"bytes"
	"errors"
	"testing"
)

// The examples are those of DWARF 5, section 7.6.
func TestLEB128(t *testing.T) {
	for value, want := range map[uint64]string{2: "\x02", 127: "\x7f", 128: "\x80\x01", 12857: "\xb9\x64"} {
		if got := AppendULEB(nil, value); string(got) != want || ULEBSize(value) != len(want) {
			t.Errorf("%d is written as %x", value, got)
		}
	}
	for value, want := range map[int64]string{-2: "\x7e", 127: "\xff\x00", -127: "\x81\x7f", -128: "\x80\x7f"} {
		if got := AppendSLEB(nil, value); string(got) != want {
			t.Errorf("%d is written as %x", value, got)
		}
	}
}

func TestUvarintRefusesWhatULEBDrops(t *testing.T) {
	largest := AppendULEB(nil, 1<<64-1)
	if r := (Reader{Data: largest}); r.Uvarint() != 1<<64-1 || r.Err != nil || r.More() {
		t.Errorf("%x was misread: %v", largest, r.Err)
	}
	for data, want := range map[string]error{"": ErrTruncated, "\x80": ErrTruncated, string(largest[:9]) + "\x02": ErrRange, string(AppendPaddedULEB(nil, 11, 1)): ErrRange} {
		if r := (Reader{Data: []byte(data)}); r.Uvarint() != 0 || !errors.Is(r.Err, want) {
			t.Errorf("%x was read with %v", data, r.Err)
		}
	}
}

// FuzzReader reads back what was written, and must notice when any of it is cut off.
func FuzzReader(f *testing.F) {
	f.Add(uint64(1)<<63, int64(-1)<<63, uint8(7), uint8(3))
	f.Add(uint64(0), int64(64), uint8(0), uint8(1))
	f.Fuzz(func(t *testing.T, unsigned uint64, signed int64, width, cut uint8) {
		size := int(width%8) + 1
		data := AppendFixed(AppendPaddedULEB(AppendSLEB(AppendULEB(nil, unsigned), signed), 12, unsigned), size, unsigned)
		data = append(data, "name\x00"...)
		readsBack := func(r *Reader) bool {
			a, b, c, d, e := r.ULEB(), r.SLEB(), r.ULEB(), r.Fixed(size), r.CString()
			return a == unsigned && b == signed && c == unsigned && d == unsigned<<(64-8*size)>>(64-8*size) && bytes.Equal(e, []byte("name"))
		}
		if whole := (Reader{Data: data}); !readsBack(&whole) || whole.Err != nil || whole.More() {
			t.Errorf("%x was misread: %v", data, whole.Err)
		}
		short := Reader{Data: data[:int(cut)%len(data)]}
		if readsBack(&short); !errors.Is(short.Err, ErrTruncated) || short.More() {
			t.Errorf("%x was read with %v", short.Data, short.Err)
		}
	})
}
