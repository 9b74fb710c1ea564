package verify_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

// TestARM64EveryBit changes each bit of each new or changed instruction that does not repeat the one before. In GCC's near rewrite it also changes each other
// loaded byte, and each of the address map. All changes must be caught, but for a few that have a reason to be harmless.
func TestARM64EveryBit(t *testing.T) {
	for _, command := range []string{arm64GCC + arm64Marked, arm64Clang + " -fuse-ld=lld" + arm64Marked, arm64GCC + " -DFAR" + arm64Marked} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			p, isFar := arm64Shuffled(t, command), strings.Contains(command, "FAR")
			data, want := slices.Clone(p.out.Data), p.run(p.in.Data)
			tried, missed := 0, 0
			for _, offset := range p.sweptOffsets() {
				for _, mask := range p.arm64Masks(offset, isFar, command == arm64GCC+arm64Marked) {
					data[offset] ^= mask
					if tried++; p.accepts(data) && !p.isBuildID(offset) {
						if missed++; !p.mayBeHarmless(offset, mask) || !bytes.Equal(p.run(data), want) {
							t.Errorf("missed %#02x ^ %#02x at offset %#x", p.out.Data[offset], mask, offset)
						}
					}
					data[offset] ^= mask
				}
			}
			if t.Logf("%d of %d changes were harmless", missed, tried); tried < 200 || missed > tried/100 {
				t.Error("too few changes were tried, or too many pass as harmless")
			}
		})
	}
}

// arm64Masks returns the changes to a byte. A far rewrite is slow to check for its size, so only one of each form of far branch is changed.
func (p *pair) arm64Masks(offset uint64, isFar, isWhole bool) []byte {
	everyBit := []byte{1, 2, 4, 8, 16, 32, 64, 128}
	for _, s := range p.out.Loaded {
		if !s.IsCode() || offset-s.Off >= s.Size {
			continue
		}
		addr := (vaddr.Out(s.Start()) + vaddr.Out(offset-s.Off)) &^ (a64.Size - 1)
		if isFar && p.isInFirstFarBranch(addr) || !isFar && p.word(addr) != a64.At(bytesAt(p.in, addr)) && p.word(addr) != p.word(addr-a64.Size) {
			return everyBit
		}
	}
	if !isWhole {
		return nil
	}
	return []byte{1 << (offset % 8)}
}

func (p *pair) isInFirstFarBranch(addr vaddr.Out) bool {
	if vaddr.Sized(vaddr.Unmoved(p.claim.Overwrites[0].Addr), 3*a64.Size).Has(addr) {
		return true
	}
	for _, third := range []a64.Word{farReturn, farCall, linkToSecondNext} {
		if at := p.findWord("", isWord(third)); at-2*a64.Size <= addr && (addr <= at || addr == at+a64.Size && third == linkToSecondNext) {
			return true
		}
	}
	return false
}
