// Package parallel spreads independent items of work over a fixed number of goroutines.
//
// The output must not depend on how many there are or which one is faster. So items are numbered,
// and each writes to a slot of its own. Of several errors, the one of the lowest item is returned.
package parallel

import (
	"bytes"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
)

// Workers is a number of goroutines. Zero means one for each core.
type Workers int

// Count returns how many goroutines Each uses at most.
func (w Workers) Count() int {
	if w > 0 {
		return int(w)
	}
	return runtime.GOMAXPROCS(0)
}

// Each calls do for every item below n. Calls with the same worker never
// overlap, so it can index scratch space. A panic, such as the fault from a
// mapped file that shrank, is raised again in the caller as a *Panic.
func (w Workers) Each(n int, do func(worker, item int)) {
	var (
		next    atomic.Int64
		failure atomic.Pointer[Panic]
		group   sync.WaitGroup
	)
	// Items are handed out in batches, so that the workers seldom contend for the counter, and in many of those, so that they end together.
	batch := max(1, n/(w.Count()*256))
	for worker := range min(w.Count(), n) {
		group.Go(func() {
			debug.SetPanicOnFault(true)
			defer func() {
				if cause := recover(); cause != nil {
					failure.CompareAndSwap(nil, Recovered(cause))
					next.Store(int64(n))
				}
			}()
			for {
				end := int(next.Add(int64(batch)))
				if end-batch >= n {
					return
				}
				for item := end - batch; item < min(end, n); item++ {
					do(worker, item)
				}
			}
		})
	}
	group.Wait()
	if cause := failure.Load(); cause != nil {
		panic(cause)
	}
}

// Try is Each for work that can fail. It returns the error of the lowest
// failing item, whatever the number of workers.
func (w Workers) Try(n int, do func(worker, item int) error) error {
	var (
		lock   sync.Mutex
		first  error
		lowest atomic.Int64
	)
	lowest.Store(int64(n))
	w.Each(n, func(worker, item int) {
		if int64(item) > lowest.Load() {
			return
		}
		if err := do(worker, item); err != nil {
			lock.Lock()
			defer lock.Unlock()
			if int64(item) < lowest.Load() {
				lowest.Store(int64(item))
				first = err
			}
		}
	})
	return first
}

// Runs divides the items below n into runs of neighbours, and returns the result of do for each, in order.
// It suits items that take a few nanoseconds each.
func Runs[T any](w Workers, n int, do func(start, end int) T) []T {
	const length = 1 << 12
	results := make([]T, (n+length-1)/length)
	w.Each(len(results), func(_, run int) { results[run] = do(run*length, min((run+1)*length, n)) })
	return results
}

// Gather is Runs for work that appends what it finds to a list. It returns all of that, in order.
func Gather[T any](w Workers, n int, collect func(start, end int, found []T) []T) []T {
	return slices.Concat(Runs(w, n, func(start, end int) []T { return collect(start, end, nil) })...)
}

// Select returns the items below n that match, in order.
func Select(w Workers, n int, matches func(item int) bool) []int {
	return Gather(w, n, func(start, end int, found []int) []int {
		for item := start; item < end; item++ {
			if matches(item) {
				found = append(found, item)
			}
		}
		return found
	})
}

// Run runs the tasks side by side.
func (w Workers) Run(tasks ...func()) {
	w.Each(len(tasks), func(_, item int) { tasks[item]() })
}

// Panic is a panic, with the stack that it was raised on.
type Panic struct {
	Cause any
	Stack []byte
}

// Recovered takes the result of recover, in the deferred function that called it. A panic that
// has come up from a worker keeps the stack that it had there.
func Recovered(cause any) *Panic {
	if p, ok := cause.(*Panic); ok {
		return p
	}
	return &Panic{cause, debug.Stack()}
}

func (p *Panic) Error() string {
	return fmt.Sprintf("panic: %v\n\n%s", p.Cause, bytes.TrimSpace(p.Stack))
}
