package index

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Position-independent code for x86-64 may get at its own functions and variables by way of the GOT:
//
//	mov    v@GOTPCREL(%rip), %rax                      a slot holds the address
//	movabs $v@GOTOFF, %rax; add %rbx, %rax             the large and medium code models count from the GOT in %rbx ...
//	movabs $v@GOT, %rax;    mov (%rbx,%rax), %rax      ... also to its slots

func (b *builder) readGOT() {
	b.got = arch.ReadGOT(b.File, b.Arch)
	for i, name := range [...]string{".got", ".got.plt"} {
		if section := b.File.Section(name); section != nil {
			b.slots[i] = section.Range()
		}
	}
}

func (b *builder) isSlot(addr vaddr.In) bool { return b.slots[0].Has(addr) || b.slots[1].Has(addr) }

// findDistancesFromGOT derives the addresses that functions count from the GOT, if they get hold of that.
func (b *builder) findDistancesFromGOT() {
	base := b.Arch.GOTBase(b.File)
	if base == 0 {
		return
	}
	// anchors holds, by function, the places from which it counts to the GOT.
	anchors := map[FuncID][]vaddr.In{}
	for _, ref := range b.refsWhere(b.Refs, func(ref *Ref) bool {
		return ref.Use == Address && ref.Field.IsRelative() &&
			(ref.Target == base || b.code.Has(ref.Target) && b.RangeAt(ref.Target) == b.RangeAt(ref.Site) && b.isAnchor(ref.Target))
	}) {
		owner := b.Owner(b.RangeAt(ref.Site))
		anchors[owner] = append(anchors[owner], ref.Target)
	}
	if len(anchors) == 0 {
		return
	}
	var distances []arch.Reference
	for id := range FuncID(len(b.Funcs)) {
		own := anchors[b.Owner(id)]
		if len(own) == 0 || b.runtime.Code.Has(b.Funcs[id].Addr) {
			continue
		}
		distances = b.Arch.DistancesFrom(base, b.File, b.Funcs[id].Range(), distances[:0])
		for i := range distances {
			found := &distances[i]
			// One of the numbers is the distance to the GOT.
			if from := base - (found.Target - base); from != base && slices.Contains(own, from) || found.Target < b.image.Start || found.Target > b.image.End {
				continue
			}
			if b.isSlot(found.Target) {
				found.Purpose = arch.ToRead
			}
			// No plain number is written so. It therefore counts even if no symbol stands at its target, as for a label or `f + 2`.
			if !b.runtime.Code.Has(found.Target) {
				b.Derived, b.fromGOT[found.Site] = append(b.Derived, b.derivedRef(found)), true
			}
		}
	}
	b.Derived = mergeRuns(b.Derived)
}

// dataRef is a reference to data. If isInSlot is set, its field leads to a slot of the GOT, and that to Target.
type dataRef struct {
	Ref
	isInSlot bool
}

// pastGOT looks through the slot that a reference reads, if that leads to a variable. AArch64's scan has done so already.
func (b *builder) pastGOT(ref *Ref) dataRef {
	data := dataRef{Ref: *ref}
	if variable := b.got.VariableIn(ref.Target); variable != 0 && ref.Use == Read && ref.Lead > 0 {
		data.Target, data.Use, data.isInSlot = variable, Address, true
	}
	return data
}

// pathTo returns the way to the code address in a cell from the reference's field, which is Immediate or Displacement.
func (data *dataRef) pathTo(c cell, field arch.Reg) (arch.Path, bool) {
	path, ok := c.path.Behind(field, int64(c.place)-int64(data.Target))
	if ok && data.isInSlot {
		return path.Behind(field, 0)
	}
	return path, ok
}
