package dwarf

import "slices"

// offsetMap tells where the entries of a unit have gone. An entry that was removed stands for what follows it.
type offsetMap struct {
	// shifts are in order, and the first is at 0.
	shifts []shift
	// buckets holds the index of the shift in force at every 64th byte of the old unit.
	buckets []int32
}

// shift says that the bytes from an old offset on have moved by delta.
type shift struct{ from, delta int32 }

const bucketSize = 64

func newOffsetMap(shifts []shift, oldSize int) offsetMap {
	if len(shifts) == 1 {
		return offsetMap{}
	}
	m := offsetMap{slices.Clone(shifts), make([]int32, oldSize/bucketSize+1)}
	i := 0
	for bucket := range m.buckets {
		for i+1 < len(shifts) && int(shifts[i+1].from) <= bucket*bucketSize {
			i++
		}
		m.buckets[bucket] = int32(i)
	}
	return m
}

// find returns the new offset for an old one. One outside the unit comes back unchanged.
func (m *offsetMap) find(old uint64) uint64 {
	if old/bucketSize >= uint64(len(m.buckets)) {
		return old
	}
	i := int(m.buckets[old/bucketSize])
	for i+1 < len(m.shifts) && uint64(m.shifts[i+1].from) <= old {
		i++
	}
	return old + uint64(m.shifts[i].delta)
}
