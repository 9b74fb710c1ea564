package perfdata

import (
	"cmp"
	"encoding/hex"
	"slices"
	"sort"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// mapping is executable memory that holds the binary.
type mapping struct{ start, end, bias uint64 }

// memory is where one process has the binary.
type memory []mapping

// code converts the run-time address of an instruction to an input address, or recording.Outside.
func (m memory) code(address uint64, image *recording.Image) vaddr.In {
	for _, mapped := range m {
		if address >= mapped.start && address < mapped.end {
			return image.Inside(address - mapped.bias)
		}
	}
	return recording.Outside
}

// data does the same for any address. It goes by the code's bias, since .bss is not mapped from the file.
func (m memory) data(address uint64, image *recording.Image) vaddr.In {
	for _, mapped := range m {
		if linked := image.Inside(address - mapped.bias); linked != recording.Outside {
			return linked
		}
	}
	return recording.Outside
}

// change is a fork, an exec or an mmap.
type change struct {
	time        uint64
	kind        uint32
	pid, parent uint32
	mapping     mapping
	isImage     bool
}

// snapshot is a process's memory from one time until its next change.
type snapshot struct {
	since  uint64
	memory memory
}

// processes holds each process's memory through time, because records from
// different CPUs are not in order in the file.
type processes map[uint32][]snapshot

func (p processes) at(pid uint32, time uint64) memory {
	snapshots := p[pid]
	if i := sort.Search(len(snapshots), func(i int) bool { return snapshots[i].since > time }); i > 0 {
		return snapshots[i-1].memory
	}
	return nil
}

func (p processes) apply(c change) {
	before := p.at(c.pid, c.time)
	var after memory
	switch c.kind {
	case recordFork:
		after = p.at(c.parent, c.time)
	case recordMmap, recordMmap2:
		after = slices.DeleteFunc(slices.Clone(before), func(m mapping) bool {
			overlaps := m.start < c.mapping.end && c.mapping.start < m.end
			return overlaps && !c.isImage || m == c.mapping
		})
		if c.isImage {
			after = slices.Insert(after, 0, c.mapping)
		}
	}
	if !slices.Equal(before, after) {
		p[c.pid] = append(p[c.pid], snapshot{c.time, after})
	}
}

// processReader gathers the changes to all processes.
type processReader struct {
	file    *file
	image   *recording.Image
	changes []change
	others  []recording.File
	// visited stands in for the time in a recording without time stamps.
	visited uint64
}

func readProcesses(f *file, image *recording.Image) (processes, error) {
	r := processReader{file: f, image: image}
	if err := f.each(r.visit); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(r.changes, func(c change) bool { return c.isImage }) {
		return nil, image.NotAmong(r.others)
	}
	slices.SortStableFunc(r.changes, func(a, b change) int { return cmp.Compare(a.time, b.time) })
	p := processes{}
	for _, c := range r.changes {
		p.apply(c)
	}
	return p, nil
}

func (r *processReader) visit(rec record) bool {
	const miscExec = 0x2000
	r.visited++
	c := wire.Reader{Data: rec.body}
	next := change{kind: rec.kind, time: r.visited}
	relevant := false
	switch rec.kind {
	case recordFork:
		next.pid, next.parent = c.U32(), c.U32()
		relevant = next.pid != next.parent
	case recordComm:
		next.pid = c.U32()
		relevant = rec.misc&miscExec != 0
	case recordMmap, recordMmap2:
		relevant = r.mmap(rec, &c, &next)
	}
	if relevant {
		if time, ok := r.file.events.of(rec).time(rec); ok {
			next.time = time
		}
		r.changes = append(r.changes, next)
	}
	return c.Err == nil
}

// mmap fills in next, and reports whether the record maps code from a file.
func (r *processReader) mmap(rec record, c *wire.Reader, next *change) bool {
	const miscData, miscBuildID, protExec = 0x2000, 0x4000, 4
	next.pid = uint32(c.U64())
	start, size, offset := c.U64(), c.U64(), c.U64()
	executable := rec.misc&miscData == 0
	var buildID string
	if rec.kind == recordMmap2 {
		if id := c.Bytes(24); id != nil && rec.misc&miscBuildID != 0 {
			buildID = hex.EncodeToString(id[4:][:min(id[0], 20)])
		}
		executable = c.U64()&protExec != 0
	}
	path := readPath(c)
	// A program may map an anonymous copy of its code, in huge pages, over the original. The old mapping still describes it.
	if !executable || strings.HasPrefix(path, "//anon") || strings.HasPrefix(path, "/anon_hugepage") {
		return false
	}
	file := recording.File{Path: path, BuildID: cmp.Or(buildID, r.file.buildIDs[path])}
	next.mapping = mapping{start: start, end: start + size}
	if r.image.Is(file.Path, file.BuildID) {
		next.mapping.bias, next.isImage = r.image.Bias(start, size, offset)
	}
	if !next.isImage {
		r.others = append(r.others, file)
	}
	return true
}
