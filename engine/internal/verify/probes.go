package verify

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// retireProbedCode retires the old bodies that USDT probes have left, since no tracer looks there.
func (c *checker) retireProbedCode() error {
	for _, addr := range c.in.Probes() {
		if f := c.ownerAt(addr); f != nil {
			f.isRetired = true
		}
	}
	return nil
}

// checkProbes shows that the USDT notes name the new places of the probes and their semaphores, and are otherwise the same.
func (c *checker) checkProbes() error {
	before, after := c.in.Section(elffile.ProbeSection), c.out.Section(elffile.ProbeSection)
	if before == nil || after == nil {
		return nil
	}
	expected := slices.Clone(before.Data)
	expect := func(offset uint64, addr vaddr.Out) {
		binary.LittleEndian.PutUint64(expected[offset:], c.out.virtual(addr))
		if before.Has(elf.SHF_ALLOC) {
			c.excused.add(vaddr.Add(before.Start(), uint32(offset)), 8)
		}
	}
	for offset, addr := range c.in.Probes() {
		expect(offset, c.copyOf(addr))
		switch f := c.ownerAt(addr); {
		case f == nil:
		case same(addr, c.copyOf(addr)):
			return c.fault(addr, "is a USDT probe that the function's new code lacks")
		case f.forward.Size() == 0 && !c.knowsPointers:
			return c.fault(addr, "is a USDT probe in old code that may still run, where no tracer will look")
		}
	}
	for offset, addr := range c.in.Semaphores() {
		expect(offset, c.data.address(addr))
	}
	if !slices.Equal(expected, after.Data) {
		return errors.New("the USDT notes don't lead to the probes' new places")
	}
	return nil
}
