package verify_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"go/build"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// find returns the address and end of the output's first matching instruction in the fragments of a function.
func (p *pair) find(function string, matches func(inst *amd64.Inst, code []byte, addr uint32) bool) (addr, end uint32) {
	for _, fragment := range p.claim.Fragments {
		var inst amd64.Inst
		for addr = uint32(fragment.Start); uint32(fragment.Function) == p.old(function) && addr < uint32(fragment.End()); addr += uint32(inst.Len) {
			if code := bytesAt(p.out, addr); !amd64.Decode(code, &inst) {
				break
			} else if matches(&inst, code, addr) {
				return addr, addr + uint32(inst.Len)
			}
		}
	}
	p.Fatalf("%s has no such instruction", function)
	return 0, 0
}

// setPointer gives the relocated word at place another value, there and in its relocation.
func (p *pair) setPointer(place, value uint32) {
	put(p.out, place, value)
	list := flat.Records[elffile.Relocation](p.out.Section(".rela.dyn").Data)
	list[slices.IndexFunc(list, func(r elffile.Relocation) bool { return r.Addr == uint64(place) })].Addend = int64(value)
}

// frame returns the output's FDE for the code at start, from its augmentation data on.
func (p *pair) frame(start uint32) (addr uint32, data []byte) {
	const headerSize, fixedSize = 12, 16
	header := p.out.Section(".eh_frame_hdr")
	entries := flat.Records[[2]uint32](header.Data[headerSize:])
	addr = uint32(header.Start()) + entries[slices.IndexFunc(entries, func(e [2]uint32) bool { return uint32(header.Start())+e[0] == start })][1]
	record := bytesAt(p.out, addr)
	return addr + fixedSize, record[fixedSize : 4+flat.Records[uint32](record)[0]]
}

// lsda returns the LSDA of the fragment of catcher that calls thrower.
func (p *pair) lsda() []byte {
	call, _ := p.find("catcher", func(inst *amd64.Inst, code []byte, addr uint32) bool {
		return inst.Flow == amd64.Call && addr+uint32(inst.Len)+uint32(inst.Imm(code)) == p.now("thrower")
	})
	fragment := p.claim.Fragments[slices.IndexFunc(p.claim.Fragments, func(f addrmap.Fragment) bool { return call-uint32(f.Start) < f.Size })]
	addr, data := p.frame(uint32(fragment.Start))
	return bytesAt(p.out, addr+1+flat.Records[uint32](data[1:])[0])
}

func (p *pair) segment(addr uint32) *elf.Prog64 {
	table := flat.Records[elf.Prog64](p.out.Data[p.out.Header.Phoff:])[:p.out.Header.Phnum]
	return &table[slices.IndexFunc(table, func(s elf.Prog64) bool { return elf.ProgType(s.Type) == elf.PT_LOAD && uint64(addr)-s.Vaddr < s.Memsz })]
}

func hasFlow(flow amd64.Flow) func(*amd64.Inst, []byte, uint32) bool {
	return func(inst *amd64.Inst, _ []byte, _ uint32) bool { return inst.Flow == flow }
}

// TestFaults seeds what a faulty rewriter might do, and wants a message that says what and where.
func TestFaults(t *testing.T) {
	sample := shuffled(t, "g++", "-fPIE", "-pie")
	for _, c := range []struct {
		name, message string
		damage        func(p *pair)
	}{
		{"branch target", `in the new "chooser": leads to`, func(p *pair) {
			_, end := p.find("chooser", hasFlow(amd64.CondJump))
			bytesAt(p.out, end-1)[0]++
		}},
		{"inverted branch", `in the new "chooser": leads to`, func(p *pair) {
			addr, end := p.find("chooser", hasFlow(amd64.CondJump))
			bytesAt(p.out, addr)[(end-addr)/amd64.NearCondJumpSize] ^= 1
		}},
		{"condition", `in the new "chooser": tests another condition`, func(p *pair) {
			addr, end := p.find("chooser", hasFlow(amd64.CondJump))
			bytesAt(p.out, addr)[(end-addr)/amd64.NearCondJumpSize] ^= 2
		}},
		{"callee", `in the new "main": leads to .* in the new "compared", but in the input to`, func(p *pair) {
			_, end := p.find("main", hasFlow(amd64.Call))
			put(p.out, end-4, p.now("compared")-end)
		}},
		{"displacement", `in the new "compared": refers to .* in ".rodata", but in the input to`, func(p *pair) {
			_, end := p.find("compared", func(inst *amd64.Inst, _ []byte, _ uint32) bool { return inst.RIPRelative() })
			bytesAt(p.out, end-4)[0]++
		}},
		{"opcode", `in the new "pinned": has the byte 0x8b, but the input has 0x89`, func(p *pair) { bytesAt(p.out, p.now("pinned"))[0] = 0x8b }},
		{"inlined use of the stack", `in the new "inlining": does not do what the inlined function does at .* in "leaf"`, func(p *pair) {
			// The first instruction comes to read RSP, in the input and in all its copies.
			for _, file := range []*elffile.File{p.in, p.out} {
				copy(file.Data, bytes.ReplaceAll(file.Data, []byte("\x48\x89\xf0\x83\xff\x02"), []byte("\x48\x89\xe0\x83\xff\x02")))
			}
		}},
		{"endless inlined call", `in the new "inlining": does not do what the inlined function does at .* "leaf"`, func(p *pair) {
			addr, _ := p.find("inlining", func(_ *amd64.Inst, code []byte, _ uint32) bool {
				return bytes.HasPrefix(code, []byte("\x48\x89\xf0\x83\xff\x02"))
			})
			copy(bytesAt(p.out, addr), "\x90\xeb\xfd")
		}},
		{"marker after an inlined call", `in the new "marking": is not followed by endbr64`, func(p *pair) {
			for _, file := range []*elffile.File{p.in, p.out} {
				copy(file.Data, bytes.ReplaceAll(file.Data, []byte("\x48\x8d\x70\x55"), []byte("\xf3\x0f\x1e\xfa")))
			}
		}},
		{"way out of an inlined call", `in the new "inlining": calls .* but the inlined function goes on at .* in "leaf"`, func(p *pair) {
			_, end := p.find("inlining", func(inst *amd64.Inst, code []byte, addr uint32) bool {
				return inst.Flow == amd64.Call && addr+uint32(inst.Len)+uint32(inst.Imm(code)) != p.now("leaf")
			})
			put(p.out, end-4, p.now("leaf")-end)
		}},
		{"slot of a PLT entry", `in the new "chooser": accesses`, func(p *pair) {
			_, end := p.find("chooser", hasFlow(amd64.IndirectCall))
			bytesAt(p.out, end-4)[0] += 8
		}},
		{"table entry", `jump table at .* of "chooser" leads to .* in entry 1,`, func(p *pair) {
			table := bytesAt(p.out, p.claim.Tables[0].New)
			copy(table[4:8], table)
		}},
		{"short table", `jump table at .* of "chooser" is too short`, func(p *pair) {
			table := &p.claim.Tables[0]
			clear(bytesAt(p.out, table.New)[5*4 : table.Size])
			table.Size = 5 * 4
		}},
		{"pointer left behind", `in ".data": has .* in "compared", but .* must move together`, func(p *pair) {
			p.setPointer(p.old("stored"), p.old("compared"))
		}},
		{"address in old code left behind", `in "unmoved": has .* in "compared", but .* must move together`, func(p *pair) {
			copy(bytesAt(p.out, p.old("unmoved")), bytesAt(p.in, p.old("unmoved"))[:p.symbol(p.in, "unmoved").Size])
		}},
		{"label left behind", `in "stepper", but .* must move together`, func(p *pair) {
			place := p.old("_ZZ7stepperE5steps")
			p.setPointer(place, flat.Records[uint32](bytesAt(p.in, place))[0])
		}},
		{"branch under a forwarding jump", `in "tail": leads to .* in "pinned", which a forwarding jump has overwritten`, func(p *pair) {
			end := p.old("tail") + uint32(p.symbol(p.in, "tail").Size)
			put(p.in, end-4, p.old("pinned")+2-end)
			put(p.out, end-4, p.old("pinned")+2-end)
		}},
		{"way into an old body that the forwarding jump has spoiled", `in "tail": leads to .* in "looping", which must never run again`, func(p *pair) {
			end := p.old("tail") + uint32(p.symbol(p.in, "tail").Size)
			put(p.in, end-4, p.old("looping")+7-end)
			put(p.out, end-4, p.old("looping")+7-end)
		}},
		{"probe whose old code runs", `in "tail": leads to .* in "probed", which must never run again`, func(p *pair) {
			end := p.old("tail") + uint32(p.symbol(p.in, "tail").Size)
			put(p.in, end-4, p.old("probed")-end)
			put(p.out, end-4, p.old("probed")-end)
		}},
		{"forwarding jump", `in "pinned": has no jump to the function's new entry`, func(p *pair) { bytesAt(p.out, p.old("pinned"))[1]++ }},
		{"new CFI", `in the new "compared": unwinds differently`, func(p *pair) {
			const defineOffset = 0x0e
			_, data := p.frame(p.now("compared"))
			data[slices.Index(data, defineOffset)+1] += 8
		}},
		{"old CFI", `in "compared": has an FDE at .* that differs`, func(p *pair) {
			_, data := p.frame(p.old("compared"))
			data[1]++
		}},
		{"frame header", `in ".eh_frame_hdr": is out of order, or does not lead`, func(p *pair) { p.out.Section(".eh_frame_hdr").Data[16] += 4 }},
		{"landing pads", `in the new "catcher": has the landing pad`, func(p *pair) {
			const encodingOffset, sdata4 = 3, 0x0b
			table := p.lsda()
			sites := bytes.NewBuffer(table[encodingOffset+2:][:table[encodingOffset+1]])
			// next returns the low byte of a field.
			next := func(wide bool) *byte {
				low := &sites.Bytes()[0]
				if wide {
					sites.Next(4)
				} else {
					must(binary.ReadUvarint(sites))
				}
				return low
			}
			for wide := table[encodingOffset] == sdata4; sites.Len() > 0; next(false) {
				next(wide)
				next(wide)
				if pad := next(wide); *pad != 0 {
					*pad ^= 2
				}
			}
		}},
		{"caught type", `in the new "catcher": catches other exceptions`, func(p *pair) {
			const distanceOffset = 2
			table := p.lsda()[distanceOffset:]
			table[1+table[0]-4] += 8
		}},
		{"old data", `in ".rodata": has changed from`, func(p *pair) { p.out.Section(".rodata").Data[1]++ }},
		{"evicted section", `in ".interp": has changed from`, func(p *pair) { p.out.Section(".interp").Data[1]++ }},
		{"lost fragment", `the address map|leads to|has an FDE`, func(p *pair) { p.claim.Fragments = p.claim.Fragments[:len(p.claim.Fragments)-1] }},
		{"writable code", `segment at .* has the permissions .*PF_W.*, and had`, func(p *pair) { p.segment(p.old("main")).Flags |= uint32(elf.PF_W) }},
		{"executable tables", `new segment at .* has the permissions PF_X`, func(p *pair) { p.segment(uint32(p.claim.Tables[0].New)).Flags |= uint32(elf.PF_X) }},
		{"symbol", `the symbol "main" at .* does not match`, func(p *pair) { p.symbol(p.out, "main").Size++ }},
		{"moved data", `in ".data": has moved to a section of another kind`, func(p *pair) {
			p.claim.Data = []addrmap.Move{{Old: vaddr.In(p.old("stored")), New: p.claim.Tables[0].New, Size: 8}}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			c.damage(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}

// TestIndependence keeps the rewriter's code out, where its faults would hide themselves.
func TestIndependence(t *testing.T) {
	allowed := []string{"addrmap", "elffile", "flat", "parallel", "vaddr", "amd64", "a64"}
	for _, imported := range must(build.ImportDir(".", 0)).Imports {
		if strings.Contains(imported, "postlink") && !slices.Contains(allowed, path.Base(imported)) {
			t.Errorf("imports %s", imported)
		}
	}
}

// FuzzCheck changes bytes anywhere in the input and the output, each by an offset and a mask.
func FuzzCheck(f *testing.F) {
	sample := shuffled(f, "g++")
	f.Add([]byte{0x40, 0, 1}, []byte{})
	f.Add([]byte{}, []byte{0x20, 0x11, 0xff, 0x48, 0, 2})
	f.Fuzz(func(t *testing.T, inChanges, outChanges []byte) {
		change := func(file *elffile.File, changes []byte) []byte {
			data := slices.Clone(file.Data)
			for ; len(changes) >= 3; changes = changes[3:] {
				data[(int(changes[0])|int(changes[1])<<8)%len(data)] ^= changes[2]
			}
			return data
		}
		in, err := elffile.Parse(change(sample.in, inChanges))
		if err != nil {
			return
		}
		accepted := (&pair{TB: t, in: in}).accepts(change(sample.out, outChanges))
		if !accepted && len(inChanges) < 3 && len(outChanges) < 3 {
			t.Error("the sample was refused")
		}
	})
}
