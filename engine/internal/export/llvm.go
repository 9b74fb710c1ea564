package export

import (
	"fmt"

	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/llvmsample"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

const lineFlags = "clang -gline-tables-only -fdebug-info-for-profiling, or rustc -Cdebuginfo=1 -Zdebug-info-for-profiling"

// LLVM returns a sample profile for clang and rustc.
func (c *Counted) LLVM() ([]byte, error) {
	uncounted := c.uncountedFunctions()
	s, err := c.readDWARF(uncounted)
	if err != nil {
		return nil, err
	}
	var placed []*match.Function
	var all, withLines, brief float64
	for i := range c.Functions {
		f := &c.Functions[i]
		if _, isGo := c.goFunc(f.ID); isGo || !hasBlockCounts(f) {
			continue
		}
		work := float64(opt.Work(f.Graph, &f.Counts))
		if all += work; s.tables[f.ID] != nil && work > 0 {
			placed = append(placed, f)
			if withLines += work; s.brief[f.ID] {
				brief += work
			}
		}
	}
	if len(placed) == 0 {
		return nil, s.whyNoLines()
	}
	s.warnOfUnreadable()
	if withLines < all/2 && s.unreadable == nil {
		c.Job.Warn("%s: has no lines for %.0f%% of the code that ran; compile all of it with %s", c.Program.Path, 100*(1-withLines/all), lineFlags)
	}
	// The source files are no input that the user named, so they are read only as a last resort, and never in silence.
	mostlyBrief := brief > withLines/2
	if mostlyBrief {
		c.Job.Warn("%s: its line tables lack the names and first lines of functions, so the profile is less exact and depends on the source files here; compile it with %s", c.Program.Path, lineFlags)
		if err := findFirstLines(c.Job, s.unplaced); err != nil {
			return nil, err
		}
	}

	e := llvmExport{
		source: s, out: llvmsample.Profile{Functions: map[string]*llvmsample.Body{}},
		flowSensitive: len(c.Program.Index.Named("__llvm_fs_discriminator__")) > 0,
	}
	builder := &c.Program.Builders(1)[0]
	for _, f := range placed {
		if s.brief[f.ID] && !mostlyBrief {
			uncounted = append(uncounted, f.ID)
		} else {
			e.addFunction(builder, f)
		}
	}
	unseen := s.namesWithin(uncounted)
	dropUnderCounted(e.out.Functions, unseen)
	// A function may also have run where it was inlined under a shorter name, or in a unit that can't be read.
	if !mostlyBrief && s.unreadable == nil && c.sawAllThatRan() {
		e.out.Idle = s.idleFunctions(unseen)
	}
	for _, body := range e.out.Functions {
		dropIdleCalls(body)
	}
	return e.out.Encode(), nil
}

func (s *source) whyNoLines() error {
	p := s.Program
	switch {
	case s.unreadable != nil:
		return fmt.Errorf("%s has debug information that can't be read (%w); build it again", p.Path, s.unreadable)
	case p.Go != nil:
		return fmt.Errorf("%s is a Go program, and ran no C code that has lines; for go build -pgo, use --format=pprof", p.Path)
	case len(s.tables) > 0:
		return fmt.Errorf("the profile has no counts inside the functions of %s that have lines; link it with --emit-relocs, and train it again", p.Path)
	case p.DebugFileErr != nil:
		return fmt.Errorf("%s has no lines (%w); give its debug file, or compile it with %s", p.Path, p.DebugFileErr, lineFlags)
	}
	return fmt.Errorf("%s has no lines for the code that ran; compile it with %s, and don't strip it", p.Path, lineFlags)
}

type llvmExport struct {
	*source
	out llvmsample.Profile
	// flowSensitive says that the program was built with -enable-fs-discriminator.
	flowSensitive bool
	// frames are those of the current function.
	frames map[*sourcelines.Scope]frame
}

// frame is where a scope's counts go.
type frame struct {
	body *llvmsample.Body
	// factor is the product of the duplication factors of the calls that lead to the scope.
	factor uint64
}

// copies names the code of a place that has one duplication factor.
type copies struct {
	frame
	place llvmsample.Place
}

func (e *llvmExport) addFunction(builder *cfg.Builder, f *match.Function) {
	e.frames = map[*sourcelines.Scope]frame{}
	lines := e.tables[f.ID]
	blocksOf := map[copies][]cfg.BlockID{}
	for inst := range e.instructions(builder, f.ID, lines) {
		if !inst.HasLine() {
			continue
		}
		at := e.locate(inst.Position, inst.ByGNU)
		at.body.Work = profile.Add(at.body.Work, profile.Scale(f.Counts.Blocks[inst.block], inst.size))
		if blocks := blocksOf[at]; len(blocks) == 0 || blocks[len(blocks)-1] != inst.block {
			blocksOf[at] = append(blocks, inst.block)
		}
	}
	counter := newPassCounter(f.Graph, &f.Counts)
	for at, blocks := range blocksOf {
		// The factor already stands for all the copies in an unrolled loop.
		count := profile.Scale(counter.hottest(blocks), at.factor)
		if at.factor == 1 {
			count = counter.passes(blocks)
		}
		at.body.Lines[at.place] = profile.Add(at.body.Lines[at.place], count)
	}
	for call := range f.Graph.CallCounts(&f.Counts) {
		if row, callee := lines.At(call.Addr), e.nameOf(call.Callee); row.HasLine() && callee != "" {
			at := e.locate(row.Position, row.ByGNU)
			key := llvmsample.Call{Place: at.place, Callee: callee}
			at.body.Calls[key] = profile.Add(at.body.Calls[key], call.Count)
		}
	}
	if body := e.out.Functions[e.nameOf(f.ID)]; body != nil {
		body.Entries = profile.Add(body.Entries, f.Counts.Entries)
	}
}

// locate returns the place of a position in the profile.
func (e *llvmExport) locate(at sourcelines.Position, byGNU bool) copies {
	base, factor := sourcelines.SplitDiscriminator(at.Discriminator)
	switch {
	case byGNU:
		base, factor = 0, 1
	case e.flowSensitive:
		base, factor = at.Discriminator&0xff, 1
	}
	in := e.frameOf(at.Scope, byGNU)
	in.factor = profile.Scale(in.factor, uint64(factor))
	return copies{in, llvmsample.Place{Line: at.Offset(), Discriminator: base}}
}

func (e *llvmExport) frameOf(scope *sourcelines.Scope, byGNU bool) frame {
	f, known := e.frames[scope]
	if known {
		return f
	}
	if scope.Call.Scope == nil {
		f = frame{bodyIn(e.out.Functions, scope.Symbol()), 1}
	} else {
		at := e.locate(scope.Call, byGNU)
		f = frame{bodyIn(at.body.Inlined, llvmsample.Call{Place: at.place, Callee: scope.Symbol()}), at.factor}
	}
	e.frames[scope] = f
	return f
}

func bodyIn[K comparable](bodies map[K]*llvmsample.Body, key K) *llvmsample.Body {
	if bodies[key] == nil {
		bodies[key] = llvmsample.NewBody()
	}
	return bodies[key]
}
