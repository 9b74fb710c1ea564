package export

import (
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/opt"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/llvmsample"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

const lineFlags = "clang -gline-tables-only -fdebug-info-for-profiling, or rustc -Cdebuginfo=1 -Zdebug-info-for-profiling"

// LLVM returns a sample profile for clang and rustc.
//
// It leaves out a function that has no graph. The compiler treats such a one as it would without a profile,
// whereas the number of its calls alone would make its loops look cold.
func (c *Counted) LLVM() ([]byte, error) {
	s, err := c.readDWARF()
	if err != nil {
		return nil, err
	}
	e := llvmExport{
		source: s, out: llvmsample.Profile{Functions: map[string]*llvmsample.Body{}},
		flowSensitive: len(c.Program.Index.Named("__llvm_fs_discriminator__")) > 0,
	}
	builder := &c.Program.Builders(1)[0]
	var all, withLines, brief float64
	for i := range c.Functions {
		f := &c.Functions[i]
		if _, isGo := c.goFunc(f.ID); isGo || f.Graph == nil {
			continue
		}
		work := float64(opt.Work(f.Graph, &f.Counts))
		if all += work; s.tables[f.ID] != nil && work > 0 {
			e.addFunction(builder, f)
			if withLines += work; s.brief[f.ID] {
				brief += work
			}
		}
	}
	if len(e.out.Functions) == 0 {
		return nil, s.whyNoLines()
	}
	s.warnOfUnreadable()
	switch path := c.Program.Path; {
	case withLines < all/2 && s.unreadable == nil:
		c.Job.Warn("%s: has no lines for %.0f%% of the code that ran; compile all of it with %s", path, 100*(1-withLines/all), lineFlags)
	case brief > withLines/2:
		c.Job.Warn("%s: its line tables lack the names and first lines of functions, so the profile is less exact; compile it with %s", path, lineFlags)
	}
	// With brief DWARF, a function may have run where it was inlined under a shorter name.
	if brief <= withLines/2 && c.sawAllThatRan() {
		e.out.Idle = s.idleFunctions()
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
	for _, call := range f.Graph.CallCounts(&f.Counts) {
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

// dropIdleCalls replaces the inlined calls that never ran by a count of zero for their line, and reports whether the body ran.
// The compiler takes no function for cold whose name is anywhere in the profile.
func dropIdleCalls(body *llvmsample.Body) bool {
	for call, inlined := range body.Inlined {
		if !dropIdleCalls(inlined) {
			delete(body.Inlined, call)
			if _, known := body.Lines[call.Place]; !known {
				body.Lines[call.Place] = 0
			}
		}
	}
	return body.Work > 0 || len(body.Inlined) > 0
}

// sawAllThatRan reports whether a function with no counts is idle. Samples miss much, and an older build's profile misses what is new.
func (c *Counted) sawAllThatRan() bool {
	return c.Steps[match.ByName] == c.Total && !slices.ContainsFunc(c.Functions, func(f match.Function) bool { return f.Counts.Sampled })
}

// idleFunctions names the functions that would have been counted if they had run, and were not.
func (s *source) idleFunctions() (names []string) {
	busy := map[string]bool{"": true}
	for _, f := range s.Functions {
		busy[s.nameOf(f.ID)], busy[sourceName(s.symbolOf(f.ID))] = true, true
	}
	for i, f := range s.Program.Index.Funcs {
		if id := index.FuncID(i); f.Parent == index.None && s.Program.Immovable(id) != index.Movable {
			busy[sourceName(s.symbolOf(id))] = true
		}
	}
	for i, f := range s.Program.Index.Funcs {
		if name := sourceName(s.symbolOf(index.FuncID(i))); f.Parent == index.None && !busy[name] {
			names = append(names, name)
		}
	}
	return names
}
