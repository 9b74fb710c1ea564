package datalayout

// How far outside an object a reference may point that names only its section.
// docs/data-layout.md states these as the pass's assumptions.
const (
	// These hold for an address that is also the start of an object: taken by code, stored in data, or with an index added.
	nearReach, pointerReach, indexedReach = 64, 16, 256
	// elementReach is the first two for data with no symbol, whose size is not known.
	elementReach = 8
	// tableReach holds for any other address before such data, and for a base before a small static: 256 entries of 8 bytes.
	tableReach = 2048
	// farReach holds for any other address.
	farReach = 64 << 10
)

// eachCandidate visits the slots that the reference may belong to, besides the one that it points into.
func (r *reference) eachCandidate(visit func(slot int)) {
	s, target, indexed := r.section, r.Target, r.indexed
	at := s.objectAt(target)
	atStart := at != nil && at.start == target
	limit, gapLimit := uint32(farReach), uint32(tableReach)
	switch {
	case atStart && indexed:
		limit, gapLimit = indexedReach, indexedReach
	case atStart && r.inCode:
		limit, gapLimit = nearReach, elementReach
	case atStart:
		limit, gapLimit = pointerReach, elementReach
	case !indexed && at == nil:
		// Nearly always the address of a string.
		gapLimit = elementReach
	}
	// A bias is less than the object, as in a[i-1], unless it is an index's, as in digits[c-'0'].
	reach := func(o *object) uint32 {
		switch {
		case !o.bySection:
			return 0
		case indexed || !atStart && !o.referenced:
			return limit
		case r.isBase && !atStart && at != nil && at.global:
			// The relocation would have named the global, had it meant it.
			return limit
		case r.isBase && !atStart:
			return max(tableReach, min(o.size(), limit))
		default:
			return min(o.size(), limit)
		}
	}

	from := s.objectFrom(target)
	for i := from; i <= len(s.objects); i++ {
		start, end := s.gapBefore(i)
		if start > target+limit {
			break
		}
		if start > target && start-target <= gapLimit && !s.isPadding(start, end) {
			visit(gapSlot(i))
		}
		if i < len(s.objects) && end > target && end-target <= reach(&s.objects[i]) {
			visit(objectSlot(i))
		}
	}
	if r.pastGap {
		visit(gapSlot(from))
	}
	// To loop over a local constant array, clang counts up to 0 from below and adds the array's end.
	for i := from; indexed && !s.isWritable() && i >= 0; i-- {
		start, end := s.gapBefore(i)
		if end <= target && target-end >= gapLimit {
			break
		}
		if end <= target && !s.isPadding(start, end) {
			visit(gapSlot(i))
		}
	}
	for _, slot := range r.loops {
		visit(slot)
	}
	for i := from - 1; i >= 0 && target-s.objects[i].end < limit; i-- {
		// Past the end, a compiler goes by less than the object; an initializer, by nothing.
		if o := &s.objects[i]; o.end == target || r.inCode && target-o.end < min(reach(o), o.size()) {
			visit(objectSlot(i))
		}
	}
}

// pinStatics handles an address outside its own section, which is surely biased, but from an unknown static.
func (s *section) pinStatics(target uint32) {
	start, end := s.Start(), s.End()
	if target < start && start-target < farReach {
		end = min(end, target+2*farReach)
	}
	for i := s.objectFrom(start); i < len(s.objects) && s.objects[i].start < end; i++ {
		if s.objects[i].bySection {
			s.pinSlot(objectSlot(i), farReference)
		}
	}
}
