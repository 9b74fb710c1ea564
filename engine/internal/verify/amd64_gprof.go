package verify

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// findProfilerBound returns the instruction of gprof's start-up code that now passes the end of the new code
// for the end of all code. It is empty if r is another function, or has no such instruction.
func (w amd64Worker) findProfilerBound(r *codeRange) vaddr.InRange {
	const size, lea, load, immediate = 7, "\x48\x8d\x35", "\x48\x8b\x35", "\x48\xc7\xc6"
	if r.symbol == 0 || r.owner != nil || len(w.claim.Fragments) == 0 || !slices.Contains(w.profilerStarts, r.symbol) {
		return vaddr.InRange{}
	}
	var inst amd64.Inst
	end := w.claim.Fragments[len(w.claim.Fragments)-1].End()
	for addr := r.Start; addr+size <= r.End && amd64.Decode(w.in.At(addr), &inst); addr = vaddr.Add(addr, uint32(inst.Len)) {
		// Each of the three sets %rsi, and nothing else.
		want := binary.LittleEndian.AppendUint32([]byte(lea), uint32(end-vaddr.Unmoved(addr+size)))
		if slices.Contains([]string{lea, load, immediate}, string(w.in.bytes(addr, 3))) && slices.Equal(w.out.bytes(vaddr.Unmoved(addr), size), want) {
			return vaddr.Sized(addr, size)
		}
	}
	return vaddr.InRange{}
}
