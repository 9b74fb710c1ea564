package verify_test

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

const (
	arm64GCC, arm64Clang = "aarch64-linux-gnu-g++", "clang++-19 --target=aarch64-linux-gnu"
	// arm64Marked has relocations, signed return addresses and BTI.
	arm64Marked = " -O2 -mbranch-protection=standard -DSTART -nostartfiles -Wl,--emit-relocs,--build-id,-z,force-bti"
)

// arm64Shuffled builds the sample for AArch64, and moves it with the first seed that gives a copy of its switch and a forwarding jump.
func arm64Shuffled(tb testing.TB, command string) *pair {
	tb.Helper()
	in, out := filepath.Join(tb.TempDir(), "in"), filepath.Join(tb.TempDir(), "out")
	words := append(strings.Fields(command), "testdata/arm64.cc", "testdata/arm64.S", "-o", in)
	if text, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		tb.Fatalf("%v: %v\n%s", command, err, text)
	}
	for options := (engine.OptimizeOptions{Binary: in, Output: out, Shuffle: 1, Verify: true}); options.Shuffle < 20; options.Shuffle++ {
		if _, err := engine.Optimize(tb.Context(), options); err != nil {
			tb.Fatal(err)
		}
		p := load(tb, in, out)
		if len(p.claim.Overwrites) > 0 && slices.ContainsFunc(p.claim.Tables, func(t addrmap.Move) bool { return p.isSwitchers(t) }) {
			return p
		}
	}
	tb.Fatal("no seed copies the switch")
	return nil
}

func (p *pair) isSwitchers(t addrmap.Move) bool {
	return string(p.in.At(t.Old)[:4]) == "\x00\x02\x04\x06"
}

func (p *pair) word(addr vaddr.Out) a64.Word { return a64.At(bytesAt(p.out, addr)) }

// TestARM64Builds wants each rewrite to pass, and to print what its input does.
func TestARM64Builds(t *testing.T) {
	for _, command := range []string{
		arm64GCC + " -O0 -static -Wl,--emit-relocs",
		arm64GCC + " -O2 -static-pie -DFAR -mbranch-protection=standard",
		arm64GCC + " -Os -mcmodel=tiny -Wa,--gsframe -mbranch-protection=pac-ret+b-key -Wl,--emit-relocs",
		arm64GCC + " -O1 -mcmodel=large -fno-pic -no-pie -Wl,--emit-relocs",
		arm64Clang + " -O0 -fuse-ld=mold",
		arm64Clang + " -O3 -mcmodel=large -fno-pic -no-pie -fuse-ld=lld -Wl,--emit-relocs",
		arm64Clang + " -O2 -DFAR -fuse-ld=lld -Wl,--emit-relocs",
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			p := arm64Shuffled(t, command)
			if want, got := p.run(p.in.Data), p.run(p.out.Data); !bytes.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

const farJump, farCall, farReturn, linkToSecondNext a64.Word = 0xd61f0200, 0xd63f0200, 0xd65f0200, 0x1000005e

func isWord(want a64.Word) func(a64.Word) bool { return func(w a64.Word) bool { return w == want } }

// findWord returns the first matching word in the new code of a function, or with "" of any.
func (p *pair) findWord(function string, matches func(a64.Word) bool) vaddr.Out {
	for _, fragment := range p.claim.Fragments {
		for addr := fragment.Start; addr < fragment.End() && (function == "" || uint32(fragment.Function) == p.old(function)); addr += a64.Size {
			if matches(p.word(addr)) {
				return addr
			}
		}
	}
	p.Fatalf("%q has no such instruction", function)
	return 0
}

// leadsTheSameWay matches a change to a branch after which it reaches the same instruction, or a copy of it, by way of other jumps and NOPs.
// A far jump may also become the return that needs no landing pad.
func (p *pair) leadsTheSameWay(at vaddr.Out, mask byte) bool {
	addr := at &^ (a64.Size - 1)
	end := func(word a64.Word) vaddr.In {
		to := addr
		for range 20 {
			if word == a64.Nop {
				to += a64.Size
			} else if word.Flow() == a64.Jump || to == addr && word.Flow() != a64.Next && word.IsRelative() {
				to = a64.Target(word, to)
			}
			word = p.word(to)
		}
		if old, isMoved := p.claim.Back(to); isMoved {
			return old
		}
		return vaddr.In(to)
	}
	before := p.word(addr)
	after := before ^ a64.Word(mask)<<(8*(at-addr))
	return before == farJump && after == farReturn || before.Flow() != a64.Next && before.IsRelative() && before.WithoutDistance() == after.WithoutDistance() && end(before) == end(after)
}

// FuzzARM64Check changes words of the input's code, in all their copies, and bytes anywhere in the output.
func FuzzARM64Check(f *testing.F) {
	sample := arm64Shuffled(f, arm64GCC+arm64Marked)
	f.Add(uint16(0), uint32(0), []byte{})
	f.Add(uint16(200), uint32(0xd61f0020), []byte{0x20, 0x11, 0xff})
	f.Fuzz(func(t *testing.T, position uint16, word uint32, changes []byte) {
		p := sample.clone(t)
		if text := p.in.Section(".text"); word != 0 {
			p.setEverywhere(vaddr.Add(text.Start(), uint32(position)*a64.Size%uint32(text.Size)), a64.Word(word))
		}
		for rest := changes; len(rest) >= 3; rest = rest[3:] {
			p.out.Data[(int(rest[0])|int(rest[1])<<8)%len(p.out.Data)] ^= rest[2]
		}
		if !p.accepts(p.out.Data) && word == 0 && len(changes) < 3 {
			t.Error("the sample was refused")
		}
	})
}

// setEverywhere changes an instruction of the input, in its place and in its copy.
func (p *pair) setEverywhere(addr vaddr.In, word a64.Word) {
	put(p.in, uint32(addr), uint32(word))
	p.setInOutput(addr, func(a64.Word) a64.Word { return word })
}

func (p *pair) setInOutput(addr vaddr.In, change func(a64.Word) a64.Word) {
	places := []vaddr.Out{vaddr.Unmoved(addr)}
	for _, fragment := range p.claim.Fragments {
		for _, piece := range fragment.Pieces {
			if piece.Kind == addrmap.Copy && vaddr.Sized(piece.Old, piece.Size).Has(addr) {
				places = append(places, piece.New+vaddr.Out(addr-piece.Old))
			}
		}
	}
	for _, place := range places {
		put(p.out, uint32(place), uint32(change(p.word(place))))
	}
}
