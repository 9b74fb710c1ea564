package order

// candidate is a link waiting to be merged, with the gain last seen for it.
type candidate struct {
	gain    float64
	link    int32
	version int32 // the entry is stale if the link has another version by now
}

func (c candidate) before(d candidate) bool {
	return c.gain > d.gain || c.gain == d.gain && c.link < d.link
}

// queue is a binary heap with the greatest gain on top. It is on the hot path,
// where container/heap would allocate for every push.
type queue []candidate

func (q *queue) push(c candidate) {
	*q = append(*q, c)
	q.raise(len(*q)-1, c)
}

func (q *queue) pop() candidate {
	h := *q
	top, last := h[0], h[len(h)-1]
	h = h[:len(h)-1]
	*q = h
	if len(h) == 0 {
		return top
	}
	// The last element nearly always belongs near the bottom, so sinking the
	// hole all the way first saves half the comparisons.
	hole := 0
	for child := 1; child < len(h); child = 2*hole + 1 {
		if child+1 < len(h) && h[child+1].before(h[child]) {
			child++
		}
		h[hole], hole = h[child], child
	}
	h.raise(hole, last)
	return top
}

// raise puts c in the hole or above it.
func (q queue) raise(hole int, c candidate) {
	for hole > 0 && c.before(q[(hole-1)/2]) {
		q[hole], hole = q[(hole-1)/2], (hole-1)/2
	}
	q[hole] = c
}
