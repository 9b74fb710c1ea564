package ingest

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/infer"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// LineReader returns the source lines that start at the wanted addresses. Where it has none, a profile of lines tells only how hot a function is.
type LineReader func(wanted func(vaddr.In) bool) sourcelines.Table

// of reads the lines of the functions that have line counts.
func (read LineReader) of(x *index.Index, parts []importedPart) sourcelines.Table {
	wanted := map[index.FuncID]bool{}
	for _, p := range parts {
		if len(p.Lines) > 0 {
			wanted[x.Owner(p.part)] = true
		}
	}
	if len(wanted) == 0 || read == nil {
		return nil
	}
	return read(func(addr vaddr.In) bool { return wanted[x.Owner(x.RangeAt(addr))] })
}

// placeLines sets the blocks' samples from line counts, and reports whether any block ran.
// A line's count is that of its hottest instruction, so a block ran at most as often as its coldest line.
func (b *binder) placeLines(lines []profile.Line, blocks []infer.SampledBlock) bool {
	if len(lines) == 0 {
		return false
	}
	counts := make(map[profile.Line]uint64, len(lines))
	for _, line := range lines {
		count := line.Count
		line.Count = 0
		counts[line] = profile.Add(counts[line], count)
	}
	least := map[cfg.BlockID]uint64{}
	for _, part := range b.Index.Parts(b.graph.Func) {
		for _, row := range b.sources.Within(part.Addr, part.End()) {
			if !row.HasLine() {
				continue
			}
			line := row.InProfile()
			count, known := counts[line]
			if !known {
				line.Discriminator, _ = sourcelines.SplitDiscriminator(line.Discriminator)
				count, known = counts[line]
			}
			// A row may span several blocks, but only the one where it starts is sure to belong to that line.
			block := b.graph.BlockAt(row.Addr)
			if before, seen := least[block]; known && block != cfg.Exit && (!seen || count < before) {
				least[block] = count
			}
		}
	}
	ran := false
	for _, count := range least {
		ran = ran || count > 0
	}
	for id := 0; ran && id < len(blocks); id++ {
		count, known := least[cfg.BlockID(id)]
		if !known {
			blocks[id].Cost = 0
		}
		blocks[id].Samples = blocks[id].Cost * float64(count)
	}
	return ran
}
