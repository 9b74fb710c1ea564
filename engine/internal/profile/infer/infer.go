// Package infer completes the counts of a control-flow graph.
//
// Ordering blocks needs a count for every edge, and those counts should form a flow: each block
// is left as often as it is entered. Only instrumentation of the very same build gives that.
// The other sources fall short in two ways, and there is a solver for each:
//
//	solver          what is known                     what is wrong with it         caller
//	[FromSamples]   the time spent in each block      sparse, noisy, and no edges   ingest
//	[Repair]        counts from an older build        gaps and contradictions       match
//
// Both work on plain numbered graphs, and know nothing of instructions.
package infer

// Outside is the far end of an edge into or out of the function.
const Outside = -1
