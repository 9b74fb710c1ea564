package index

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/memo"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// For a position-independent function without labels, the analysis of indirect jumps depends on three things: the
// code apart from its references, where its jumps out of a part lead, and where in the function its tables lead.
// The key spells out these. Places in it are offsets, which count as if the parts lay end to end.

var switchesKind = memo.KindOf("switches", version)

// maxMemoParts bounds the cost of turning an address into an offset. With basic-block sections, each block is a part.
const maxMemoParts = 8

// storedSwitches is a functionSwitches in a memo: the reason, and then for each dispatch the offsets of its jump and
// of its site. The table is what that site refers to.
type storedSwitches []uint32

// analyzeOrReuse is analyze, with the help of the memo.
func (d *jumpData) analyzeOrReuse(id FuncID, w *decodeWorker) functionSwitches {
	if !d.usesMemo() || !d.Funcs[id].Has(JumpsIndirectly) || d.Funcs[id].Size < minMemoSize || !d.hasKey(id) {
		return d.analyze(id, w.Decoder)
	}
	key := d.switchesKey(id, w)
	for value := range d.memo.Values(key) {
		if result, ok := d.replaySwitches(id, flat.Records[uint32](value)); ok {
			d.memo.Reused(key, value)
			return result
		}
	}
	result := d.analyze(id, w.Decoder)
	d.memo.Computed(key, func() []byte { return flat.Bytes(d.storeSwitches(id, result)) })
	return result
}

// hasKey reports whether a function has no labels and few parts.
func (d *jumpData) hasKey(id FuncID) bool {
	parts := 0
	for partID, part := range d.Parts(id) {
		parts++
		if parts > maxMemoParts || len(d.LabelsOf(part)) > 0 || slices.ContainsFunc(d.RefsOf(partID), func(ref Ref) bool { return ref.Use == Label }) {
			return false
		}
	}
	return true
}

func (d *jumpData) switchesKey(id FuncID, w *decodeWorker) memo.Key {
	inputs := w.inputs[:0]
	add := func(words ...uint32) {
		for _, word := range words {
			inputs = binary.LittleEndian.AppendUint32(inputs, word)
		}
	}
	const startOfPart, adjoins, jump, newTable, knownTable = 0, 1, 2, 3, 4
	offsetOf := func(addr vaddr.In) (int, bool) { return d.offsetInParts(id, addr) }
	// An interpreter may refer to one table from each of its cases.
	tableNumbers := map[vaddr.In]uint32{}
	var lastEnd vaddr.In
	for partID, part := range d.Parts(id) {
		refs := d.RefsOf(partID)
		sum := d.codeSum(part, refs, &w.code).Bytes()
		add(startOfPart, part.Size)
		inputs = append(inputs, sum[:]...)
		if part.Addr == lastEnd {
			add(adjoins)
		}
		lastEnd = part.End()
		for i := range refs {
			switch ref, site := &refs[i], uint32(refs[i].Site-part.Addr); ref.Use {
			case Jump:
				// A tail call counts too: the sum can't tell it from a jump to the next instruction.
				offset, _ := offsetOf(ref.Target)
				add(jump, site, uint32(offset))
			case Address:
				if number, known := tableNumbers[ref.Target]; known {
					add(knownTable, site, number)
					continue
				}
				// Taking every offset for an instruction's gives a list that starts with the true cases.
				cases := d.cases(new(arch.TableOfOffsets(ref.Target)), 0, offsetOf)
				if len(cases) == 0 {
					continue
				}
				tableNumbers[ref.Target] = uint32(len(tableNumbers))
				add(newTable, site, uint32(len(cases)))
				for _, offset := range cases {
					add(uint32(offset))
				}
			}
		}
	}
	w.inputs = inputs
	return switchesKind.Key(inputs)
}

func (d *jumpData) offsetInParts(id FuncID, addr vaddr.In) (offset int, inside bool) {
	for _, part := range d.Parts(id) {
		if part.Range().Has(addr) {
			return offset + int(addr-part.Addr), true
		}
		offset += int(part.Size)
	}
	return -1, false
}

// addressInParts undoes offsetInParts. It returns the part too, which is None past the last one.
func (d *jumpData) addressInParts(id FuncID, offset uint32) (vaddr.In, FuncID) {
	for partID, part := range d.Parts(id) {
		if offset < part.Size {
			return vaddr.Add(part.Addr, offset), partID
		}
		offset -= part.Size
	}
	return 0, None
}

func (d *jumpData) storeSwitches(id FuncID, result functionSwitches) storedSwitches {
	stored := storedSwitches{uint32(result.why)}
	for _, dispatch := range result.dispatches {
		jump, _ := d.offsetInParts(id, dispatch.Jump)
		site, _ := d.offsetInParts(id, dispatch.Site)
		stored = append(stored, uint32(jump), uint32(site))
	}
	return stored
}

func (d *jumpData) replaySwitches(id FuncID, stored storedSwitches) (result functionSwitches, ok bool) {
	if len(stored)%2 == 0 {
		return result, false
	}
	result.why = Reason(stored[0])
	for pair := range slices.Chunk(stored[1:], 2) {
		jump, jumpPart := d.addressInParts(id, pair[0])
		site, sitePart := d.addressInParts(id, pair[1])
		if jumpPart == None || sitePart == None {
			return result, false
		}
		refs := d.RefsOf(sitePart)
		i, found := slices.BinarySearchFunc(refs, Ref{Site: site}, bySite)
		if !found {
			return result, false
		}
		result.dispatches = append(result.dispatches, arch.Dispatch{Jump: jump, Site: site, Table: arch.TableOfOffsets(refs[i].Target)})
	}
	return result, true
}
