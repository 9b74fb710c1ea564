package unwind

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// moveAccepted moves whatever functions Load accepts, and checks that their meaning holds.
func moveAccepted(t *testing.T, table *Table, functions [][]vaddr.InRange) *move {
	m := &move{before: table}
	for _, ranges := range functions {
		if frame, err := table.Load(ranges); err == nil {
			for _, pieces := range shuffle(rand.New(rand.NewPCG(1, 0)), ranges) {
				m.add(frame, pieces)
			}
		}
	}
	if m.write() != nil {
		return &move{}
	}
	m.checkStates(t)
	return m
}

func FuzzFrames(f *testing.F) {
	f.Add(new(section).addNearCIE().addNearFDE(0x100, 64,
		opAdvance|1, opDefCFAOffset, 16, opOffset|6, 2, opRememberState, opAdvance|9, opDefCFAExpression, 2, 0x76, 8,
		opArgsSize, 16, opAdvance|9, opRestoreState, opRestore|6,
	).terminate().addCIE(1, 'z', 'P', 'L', 'R', 0, 2, 0x7c, 16, 7, 0x9b, 1, 0, 0, 0, 0x1b, 0x1b).addNearFDE(0x140, 8).data)
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := Parse(data, sectionAddr, Image{Memory: func(vaddr.In) []byte { return nil }})
		if err != nil {
			return
		}
		var functions [][]vaddr.InRange
		for _, r := range rangesOf(table.FDEs) {
			if r.End > movedCode {
				return
			}
			if r.End-r.Start < 1000 {
				functions = append(functions, []vaddr.InRange{r})
			}
		}
		moveAccepted(t, table, functions)
	})
}

func FuzzLSDAs(f *testing.F) {
	const hotLSDA, coldLSDA = 0x10_0000, 0x20_0000
	s := new(section).addCIE(1, 'z', 'P', 'L', 'R', 0, 1, 0x78, 16, 7, 0x9b, 1, 0, 0, 0, 0x1b, 0x1b)
	for i, lsda := range []vaddr.Out{hotLSDA, coldLSDA} {
		s.addFDE(func(dst []byte) []byte {
			dst = binary.LittleEndian.AppendUint32(appendPointer(dst, sectionAddr, 0x100+vaddr.Out(i)*64), 64)
			return appendPointer(append(dst, 4), sectionAddr, lsda)
		})
	}
	f.Add(
		[]byte{0xff, 3, 22, 1, 8, 0, 9, 20, 3, 12, 30, 0, 0, 0x7f, 0, 2, 0x7d, 8, 0, 0, 0, 4, 0, 0, 0, 1, 2, 0},
		[]byte{3, 0xff, 0, 0, 0, 3, 12, 1, 4, 2, 40, 9, 1, 1, 0, 4, 0, 0, 0},
	)
	f.Fuzz(func(t *testing.T, hot, cold []byte) {
		table := must(Parse(s.data, sectionAddr, Image{Memory: func(addr vaddr.In) []byte {
			return map[vaddr.In][]byte{hotLSDA: hot, coldLSDA: cold}[addr]
		}}))
		if m := moveAccepted(t, table, [][]vaddr.InRange{{vaddr.Between[vaddr.In](0x100, 0x180)}}); len(m.placed) > 0 {
			m.checkExceptions(t)
		}
	})
}
