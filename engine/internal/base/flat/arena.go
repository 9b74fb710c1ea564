package flat

import "unsafe"

// Arena hands out small slices from large blocks, which spares the allocator millions of calls.
// A block is freed only with the last of its slices. The zero value is ready for one goroutine's use.
type Arena[T any] struct {
	free []T
	// blockSize counts records. It grows with use, so that a small job takes little memory.
	blockSize int
}

// Make returns n zero records, or nil for none.
func (a *Arena[T]) Make(n int) []T {
	const leastBlock, largestBytes = 64, 1 << 20
	if n == 0 {
		return nil
	}
	if n > len(a.free) {
		a.blockSize = min(max(2*a.blockSize, leastBlock), largestBytes/int(unsafe.Sizeof(*new(T))))
		// A large slice would waste what is left of the block.
		if n > a.blockSize/16 {
			return make([]T, n)
		}
		a.free = make([]T, a.blockSize)
	}
	list := a.free[:n:n]
	a.free = a.free[n:]
	return list
}

// Clone returns a copy of list.
func (a *Arena[T]) Clone(list []T) []T {
	clone := a.Make(len(list))
	copy(clone, list)
	return clone
}
