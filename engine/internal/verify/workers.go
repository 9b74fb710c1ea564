package verify

import "github.com/postlink/postlink/engine/internal/base/vaddr"

// worker holds one goroutine's findings and scratch space.
type worker struct {
	*checker
	machine     machine
	uses        []use
	mentions    []vaddr.In
	tableUses   []tableUse
	inspections []inspection
	// changedPointers holds fields that are yet to be excused.
	changedPointers []vaddr.InRange
	// inlinedCallees holds the old entries of the functions that were inlined.
	inlinedCallees []vaddr.In
	// calledAnew says of each slot in entries whether a branch goes straight to the new entry.
	calledAnew   []bool
	explained    []vaddr.OutRange
	instructions int

	// expected is the input's code with the changes that have been proved right so far.
	expected []byte
	unwinder unwinder
}

// together makes one check of several that run side by side. None may count on another, or change what another reads.
// They get no worker of their own, so they may record nothing in one.
func (c *checker) together(checks ...func() error) func() error {
	return func() error { return c.pool.Try(len(checks), func(_, i int) error { return checks[i]() }) }
}

// each checks n items in parallel, and returns the first one's error.
func (c *checker) each(n int, check func(w *worker, item int) error) error {
	return c.pool.Try(n, func(id, item int) error { return check(&c.workers[id], item) })
}

// eachOf is each for a long list whose elements are quick to check. check gets a part of it, and the index of that part's first element.
func eachOf[T any](c *checker, list []T, check func(w *worker, first int, part []T) error) error {
	const size = 1 << 10
	if len(list) <= size {
		return check(c.serial(), 0, list)
	}
	return c.each((len(list)+size-1)/size, func(w *worker, i int) error { return check(w, i*size, list[i*size:min(len(list), (i+1)*size)]) })
}

// serial returns the worker of the checks that don't run in parallel.
func (c *checker) serial() *worker { return &c.workers[0] }

// gather joins one kind of finding from all workers.
func gather[T any](c *checker, of func(*worker) []T) (all []T) {
	for i := range c.workers {
		all = append(all, of(&c.workers[i])...)
	}
	return all
}
