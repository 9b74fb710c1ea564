package export

import (
	"bytes"
	"encoding/hex"
	"maps"
	"path/filepath"
	"slices"

	pb "github.com/google/pprof/profile"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Pprof returns a profile of the instructions that ran, and of the calls.
//
// Counts have no stacks, so a sample has at most two locations: its line, and a call of its function. That is also
// all that Go's compiler reads of a stack. A function's instructions are shared among its callers by their numbers of calls.
func (c *Counted) Pprof() ([]byte, error) {
	s, err := c.readDWARF(nil)
	if err != nil {
		return nil, err
	}
	s.warnOfUnreadable()
	if info := c.Program.File.Section(".go.buildinfo"); info != nil && bytes.Contains(info.Data, []byte("\nbuild\t-pgo=")) {
		c.Job.Warn("%s: was compiled with a profile, so its busiest calls are inlined and have no counts; for go build -pgo, train a build made with -pgo=off", c.Program.Path)
	}
	e := newPprofExport(s)
	builder := &c.Program.Builders(1)[0]
	work, total := make([][]share, len(c.Functions)), 0.0
	for i := range c.Functions {
		f := &c.Functions[i]
		if record, isGo := c.goFunc(f.ID); isGo {
			s.tables[f.ID] = sourcelines.OfGo(c.Program.Go, record)
		}
		work[i] = e.workOf(builder, f)
		total += sumOf(work[i]) + float64(f.Counts.Entries)
		if f.Graph != nil {
			for call := range f.Graph.CallCounts(&f.Counts) {
				e.callers[call.Callee] = append(e.callers[call.Callee], share{e.locationAt(f.ID, call.Addr), float64(call.Count)})
			}
		}
	}
	// Readers add values up in 63 bits.
	e.unit = max(total/(1<<56), 1)
	for i := range c.Functions {
		e.addSamples(&c.Functions[i], work[i])
	}
	markBusiestCalls(e.out.Sample)
	var out bytes.Buffer
	err = e.out.Write(&out)
	return out.Bytes(), err
}

// These are the positions of a sample's values. Go's compiler reads the one that is called "samples".
const instructionsValue, callsValue, compilerValue = 0, 1, 2

// markBusiestCalls shows Go's compiler only the call edges that make up most of the calls.
//
// It inlines even large callees at 99% of the weight that it is shown. That suits clock samples, which miss most edges.
// Exact counts have so long a tail that the code would grow by more than the inlining saves.
func markBusiestCalls(samples []*pb.Sample) {
	// The share was chosen on gofmt; see docs/benchmark.md.
	const shown = 0.8
	type edge [2]*pb.Location
	calls, left := map[edge]int64{}, 0.0
	samples = slices.DeleteFunc(slices.Clone(samples), func(s *pb.Sample) bool { return len(s.Location) < 2 || s.Value[callsValue] == 0 })
	for _, s := range samples {
		calls[edge(s.Location)] += s.Value[callsValue]
		left += float64(s.Value[callsValue])
	}
	left *= shown
	var least int64
	for _, count := range slices.Backward(slices.Sorted(maps.Values(calls))) {
		if least, left = count, left-float64(count); left <= 0 {
			break
		}
	}
	for _, s := range samples {
		if calls[edge(s.Location)] >= least {
			s.Value[compilerValue] = s.Value[callsValue]
		}
	}
}

// share is an amount that belongs to a location: the instructions of a line, or the calls from it.
type share struct {
	// at is nil for calls that came from outside the counted code.
	at     *location
	amount float64
}

func sumOf(shares []share) (sum float64) {
	for _, s := range shares {
		sum += s.amount
	}
	return sum
}

// location is a line within its inlined calls.
type location struct {
	pb.Location
	function index.FuncID
	// inWrapper says that it is in none but Go's wrappers.
	inWrapper bool
}

type functionKey struct {
	name, file string
	firstLine  int64
}

type locationKey struct {
	function index.FuncID
	sourcelines.Position
}

type pprofExport struct {
	*source
	out       pb.Profile
	functions map[functionKey]*pb.Function
	locations map[locationKey]*location
	callers   map[index.FuncID][]share
	// unit is the amount that a value of 1 stands for.
	unit float64
}

func newPprofExport(s *source) *pprofExport {
	e := &pprofExport{source: s, functions: map[functionKey]*pb.Function{}, locations: map[locationKey]*location{}, callers: map[index.FuncID][]share{}}
	e.out.SampleType = []*pb.ValueType{
		instructionsValue: {Type: "instructions", Unit: "count"},
		callsValue:        {Type: "calls", Unit: "count"},
		compilerValue:     {Type: "samples", Unit: "count"},
	}
	e.out.DefaultSampleType = "instructions"
	e.out.PeriodType, e.out.Period = &pb.ValueType{Type: "instructions", Unit: "count"}, 1
	id, _ := s.Program.File.BuildID()
	e.out.Mapping = []*pb.Mapping{{
		ID: 1, File: filepath.Base(s.Program.Path), BuildID: hex.EncodeToString(id.Desc),
		HasFunctions: true, HasFilenames: true, HasLineNumbers: true, HasInlineFrames: true,
	}}
	return e
}

// workOf returns the instructions that each line of a function ran.
func (e *pprofExport) workOf(builder *cfg.Builder, f *match.Function) (work []share) {
	if f.Graph == nil {
		const bytesPerInstruction = 4
		return []share{{e.entryOf(f.ID), max(f.RecordedWork/bytesPerInstruction, float64(f.Counts.Entries))}}
	}
	positions := map[*location]int{}
	for inst := range e.instructions(builder, f.ID, e.tables[f.ID]) {
		if count := f.Counts.Blocks[inst.block]; count > 0 {
			at := e.locate(f.ID, inst.Position)
			i, seen := positions[at]
			if !seen {
				i, positions[at], work = len(work), len(work), append(work, share{at: at})
			}
			work[i].amount += float64(count)
		}
	}
	return work
}

// addSamples deals a function's lines out to its callers, each of which takes the next until it has its share.
// So the sums for each line and for each caller are right, with as few samples as there are lines and callers.
func (e *pprofExport) addSamples(f *match.Function, work []share) {
	callers := e.pastWrappers(e.callers[f.ID])
	if unknown := float64(f.Counts.Entries) - sumOf(callers); unknown >= 1 || len(callers) == 0 {
		callers = append(callers, share{amount: max(unknown, 0)})
	}
	perCall, owed := sumOf(work)/max(sumOf(callers), 1), 0.0
	for i, caller := range callers {
		e.addSample(e.entryOf(f.ID), caller.at, 0, e.value(caller.amount))
		owed += float64(caller.amount * perCall)
		for isLast := i == len(callers)-1; len(work) > 0 && (isLast || owed >= 1); {
			line := &work[0]
			amount := line.amount
			if !isLast {
				amount = min(amount, float64(toCount(owed)))
			}
			e.addSample(line.at, caller.at, e.value(amount), 0)
			if owed, line.amount = owed-amount, line.amount-amount; line.amount <= 0 {
				work = work[1:]
			}
		}
	}
}

// pastWrappers replaces the calls from Go's wrappers by the calls of those. The runtime's profiles leave
// wrappers out, and so the compiler expects an interface's call to lead to the method itself.
func (e *pprofExport) pastWrappers(callers []share) (direct []share) {
	for _, caller := range callers {
		outer := e.callers[caller.at.function]
		if !caller.at.inWrapper || len(outer) == 0 {
			direct = append(direct, caller)
			continue
		}
		each := caller.amount / sumOf(outer)
		for _, call := range outer {
			direct = append(direct, share{call.at, call.amount * each})
		}
	}
	return direct
}

func (e *pprofExport) value(amount float64) int64 { return int64(toCount(amount / e.unit)) }

func (e *pprofExport) addSample(at, caller *location, instructions, calls int64) {
	stack := []*pb.Location{&at.Location}
	switch {
	case caller == nil:
	case at.inWrapper:
		stack, calls = []*pb.Location{&caller.Location}, 0
	default:
		stack = append(stack, &caller.Location)
	}
	if instructions > 0 || calls > 0 {
		e.out.Sample = append(e.out.Sample, &pb.Sample{Location: stack, Value: []int64{instructionsValue: instructions, callsValue: calls, compilerValue: 0}})
	}
}

// entryOf returns the location that stands for a function as a whole.
func (e *pprofExport) entryOf(id index.FuncID) *location {
	at := e.tables[id].At(e.Program.Index.Funcs[id].Addr).Position
	for at.Scope != nil && at.Scope.Call.Scope != nil {
		at = at.Scope.Call
	}
	return e.locate(id, at)
}

func (e *pprofExport) locationAt(id index.FuncID, addr vaddr.In) *location {
	return e.locate(id, e.tables[id].At(addr).Position)
}

func (e *pprofExport) locate(id index.FuncID, at sourcelines.Position) *location {
	at.Discriminator = 0
	key := locationKey{id, at}
	if known := e.locations[key]; known != nil {
		return known
	}
	var frames []sourcelines.Position
	for frame := at; frame.Scope != nil; frame = frame.Scope.Call {
		frames = append(frames, frame)
	}
	l := &location{Location: pb.Location{ID: uint64(len(e.out.Location) + 1), Mapping: e.out.Mapping[0]}, function: id}
	if shown := slices.DeleteFunc(slices.Clone(frames), func(p sourcelines.Position) bool { return p.Scope.IsWrapper }); len(shown) > 0 {
		frames = shown
	} else {
		l.inWrapper = len(frames) > 0
	}
	for _, frame := range frames {
		l.Line = append(l.Line, pb.Line{Function: e.function(functionKey{frame.Scope.Symbol(), frame.File, frame.Scope.FirstLine}), Line: frame.Line})
	}
	if len(frames) == 0 {
		l.Line = []pb.Line{{Function: e.function(functionKey{name: e.nameOf(id), file: at.File})}}
	}
	e.locations[key], e.out.Location = l, append(e.out.Location, &l.Location)
	return l
}

func (e *pprofExport) function(key functionKey) *pb.Function {
	f := e.functions[key]
	if f == nil {
		// pprof demangles a name that is the same as the system's.
		f = &pb.Function{ID: uint64(len(e.out.Function) + 1), Name: key.name, SystemName: key.name, Filename: key.file, StartLine: key.firstLine}
		e.functions[key], e.out.Function = f, append(e.out.Function, f)
	}
	return f
}
