package amd64

import (
	"bytes"
	"debug/elf"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// randomCode returns instructions that mostly have the common leads and small operands, with some bytes that are none.
func randomCode(random *rand.Rand, size int) (code []byte) {
	leads := []string{"", "", "\x48", "\x41", "\x0f", "\x4c\x0f", "\x66"}
	var inst Inst
	for len(code) < size {
		next := append([]byte(leads[random.IntN(len(leads))]), byte(random.Uint32()))
		for range MaxInstSize {
			next = append(next, [...]byte{0, 0xff, byte(random.Uint32()), byte(random.Uint32())}[random.IntN(4)])
		}
		if Decode(next, &inst) {
			code = append(code, next[:inst.Len]...)
		} else if random.IntN(200) == 0 {
			code = append(code, next[:2]...)
		}
	}
	return code
}

// scanSlowly is Scan without skimming.
func scanSlowly(file *elffile.File, r vaddr.InRange) arch.Scan {
	s := scanner{file: file, InRange: r, code: file.At(r.Start)}
	var inst Inst
	for at := uint(0); at < uint(r.Size()); at += uint(inst.Len) {
		if !Decode(s.code[at:r.Size()], &inst) {
			s.Undecodable, inst.Len = true, 1
			continue
		}
		shape := inst.Shape()
		if shape != TrapShape {
			s.Hasher = s.With(shape, inst.LooseShape())
		}
		if shape != 0 && shape != TrapShape || !inst.IsPadding() {
			s.FallsOff = inst.Flow == Next || inst.Flow == CondJump
		}
		s.examine(&inst, at)
	}
	return s.Scan
}

func TestSkimmingFindsWhatDecodingDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for n := range 3000 {
		code := randomCode(random, 1+random.IntN(1<<(n%13)))
		if n%100 == 0 {
			code = append(bytes.Repeat([]byte{0xe8, 1, 0, 0, 0}, 600), code...) // more than one skim can list
		}
		text := &elffile.Section{Section64: elf.Section64{Addr: 0x10000, Size: uint64(len(code))}, Data: code}
		file := &elffile.File{Loaded: []*elffile.Section{text}}
		file.Header.Type = uint16([...]elf.Type{elf.ET_EXEC, elf.ET_DYN}[n%2])
		r := vaddr.Sized(text.Start(), uint32(len(code)-random.IntN(min(len(code), 20))))
		got, want := *(&Listing{file: file}).Scan(r, nil), scanSlowly(file, r)
		if got.MayLoadReturnAddress = false; !reflect.DeepEqual(got, want) {
			t.Fatalf("% x\nskimming finds %+v\ndecoding finds %+v", code[:r.Size()], got, want)
		}
	}
}

func TestALoadIsFoundAtAnyPlace(t *testing.T) {
	for _, tail := range [][]byte{{0x24}, {0x24, 0x18}, {0x24, 0x88, 1, 0, 0}} {
		for before := range 20 {
			for after := range 12 {
				code := bytes.Repeat([]byte{0x8b}, before+2+len(tail)+after)
				copy(code[before+1:], append([]byte{0x7c}, tail...))
				if !hasLoad(code, tail, 0x44) || hasLoad(code, tail, 0x84) {
					t.Fatalf("% x has a load with one mode, and not with the other", code)
				}
				if code[before+1+len(tail)]++; hasLoad(code, tail, 0x44) {
					t.Fatalf("% x has no load that ends with % x", code, tail)
				}
			}
		}
	}
}

func TestMayUseKnowsTheRegistersThatTheProofOfJumpsLooksAt(t *testing.T) {
	var inst Inst
	for code := randomCode(rand.New(rand.NewPCG(3, 4)), 1<<19); len(code) > 0; code = code[inst.Len:] {
		if !Decode(code, &inst) {
			inst.Len = 1
			continue
		}
		m, _ := inst.Memory(code)
		used, _ := inst.calculatesWith(code)
		used |= inst.Writes(code) | only(m.Base) | only(m.Index)
		if r, ok := inst.pushed(); ok {
			used |= only(r)
		}
		if _, from, ok := inst.move(); ok {
			used |= only(from)
		}
		for ; used != 0; used &= used - 1 {
			if !inst.mayUse(only(used.First()), code) {
				t.Fatalf("% x uses register %d", code[:inst.Len], used.First())
			}
		}
	}
}
