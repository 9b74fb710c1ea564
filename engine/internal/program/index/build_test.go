package index

import (
	"fmt"
	"slices"
	"testing"
)

// tableAndPointers has a switch through a table of offsets, a pointer in code, and a pointer in data.
var tableAndPointers = ".globl callee, stored, taken, caller, choose\n" +
	asmFunction("callee", "ret") + asmFunction("stored", "ret") + asmFunction("taken", "ret") +
	asmFunction("caller", "movabs $taken, %rax; call callee; ret") +
	asmFunction("choose", `cmp $1, %rdi; ja 2f
		lea .Ltable(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
		1: inc %eax
		2: ret`) + `
.section .rodata
.Ltable: .long 1b - .Ltable, 2b - .Ltable
.data
.balign 8
.quad stored
`

func TestIndexIsTheSameAtAnyBase(t *testing.T) {
	for _, address := range []uint64{0x400000, 0x80000000, 0x100000000, 0x7f0000000000} {
		x := linkWith(t, []string{fmt.Sprintf("-Wl,-Ttext-segment=%#x", address)}, tableAndPointers)
		var found []string
		for _, ref := range slices.Concat(x.Refs, x.Pointers) {
			if ref.Func != None && !ref.Fixed {
				found = append(found, x.Spell(ref.Func))
			}
		}
		if want := []string{"taken", "callee", "stored"}; !slices.Equal(found, want) {
			t.Errorf("at %#x: patchable references to %q, want %q", address, found, want)
		}
		choose := x.EntryAt(x.Lookup("choose").Addr)
		if len(x.Tables) != 1 || x.Tables[0].Entries != 2 || x.RangeAt(x.Entry(&x.Tables[0], 1)) != choose {
			t.Errorf("at %#x: tables %+v, want one with two cases", address, x.Tables)
		}
		for id, f := range x.Funcs {
			if f.Immovable != Movable || f.Has(AddressPinned) {
				t.Errorf("at %#x: %s is %v, with flags %#x", address, x.Spell(FuncID(id)), f.Immovable, f.Flags)
			}
		}
	}
}

func TestSkippingLeavesTheIndexAsItWas(t *testing.T) {
	x := linkSources(t, tableAndPointers)
	funcs, refs := slices.Clone(x.Funcs), slices.Clone(x.Refs)
	id := func(name string) FuncID { return x.EntryAt(x.Lookup(name).Addr) }
	marked := make([]bool, len(x.Funcs))
	marked[id("caller")] = true
	skipping := x.Skipping(marked)
	if why := skipping.Funcs[id("caller")].Immovable; why != Skipped {
		t.Errorf("the skipped function is %v", why)
	}
	if !skipping.Funcs[id("callee")].Has(BranchPinned) || !skipping.Funcs[id("taken")].Has(AddressPinned) {
		t.Error("what the skipped function refers to is not pinned")
	}
	if !slices.Equal(x.Funcs, funcs) || !slices.Equal(x.Refs, refs) {
		t.Error("the original index changed")
	}
}
