package engine

import (
	"fmt"
	"strings"

	"github.com/postlink/postlink/engine/internal/report"
)

// Summary returns the report in a few lines.
func (r *Report) Summary() string {
	var text strings.Builder
	scope := "executed code"
	if r.Uncounted > 0 {
		scope = fmt.Sprintf("code with counts; %d more may have run", r.Uncounted)
	}
	fmt.Fprintf(&text, "optimized %d of %d executed functions, %.1f%% of the %s\n", r.Moved, r.Executed, 100*r.Share, scope)
	if r.Matching.Total > 0 {
		fmt.Fprintf(&text, "matched %v\n", r.Matching)
	}
	if r.TakenBranches.Before > 0 {
		fmt.Fprintf(&text, "taken branches: %v\n", r.TakenBranches)
	}
	fmt.Fprintf(&text, "hot pages: %v\n", r.HotPages)
	if len(r.Inlined) > 0 {
		sites := 0
		for _, f := range r.Inlined {
			sites += f.Sites
		}
		fmt.Fprintf(&text, "inlined: %s\n", report.DescribeInlined(r.Inlined[0].Name, len(r.Inlined), sites))
	}
	if r.PLTSites > 0 {
		fmt.Fprintf(&text, "PLT bypassed: at %s\n", report.CallSites(r.PLTSites))
	}
	if r.Data != nil {
		text.WriteString(r.Data.summary())
	}
	var reasons []string
	byReason := map[string][]LeftFunction{}
	for _, f := range r.Left {
		if byReason[f.Why] == nil {
			reasons = append(reasons, f.Why)
		}
		byReason[f.Why] = append(byReason[f.Why], f)
	}
	for _, why := range reasons {
		list := byReason[why]
		fmt.Fprintf(&text, "left in place: %s\n", report.DescribeLeft(list[0].Name, len(list), why, list[0].Fix))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&text, "note: %s\n", note)
	}
	return text.String()
}

func (c Change) String() string {
	if c.Before == 0 {
		return fmt.Sprintf("%d -> %d", c.Before, c.After)
	}
	return fmt.Sprintf("%d -> %d (%+.1f%%)", c.Before, c.After, 100*(float64(c.After)/float64(c.Before)-1))
}

func (m Matching) String() string {
	return fmt.Sprintf("%.1f%% of the counts: %.1f%% by name, %.1f%% by hash, %.1f%% by call graph, %.1f%% by block",
		100*m.Total, 100*m.Name, 100*m.Hash, 100*m.CallGraph, 100*m.Blocks)
}

func (r *DataReport) summary() string {
	return fmt.Sprintf("data: %.1f%% of the accesses to named objects go to packed ones; 99%% of all lie in %d -> %d cache lines, %d -> %d pages\n",
		100*r.Share, r.Lines.Before, r.Lines.After, r.Pages.Before, r.Pages.After)
}
