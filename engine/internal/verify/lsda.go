package verify

// callSite is a run of code that an exception may pass through.
type callSite struct {
	begin, limit uint64
	// pad is 0 if there is nothing to run. action is 0 for a cleanup, or else one more than an offset among the actions.
	pad    uint64
	action uint64
}

// memory returns a cursor from a virtual address to the end of its section.
type memory func(addr uint64) cursor

// exceptionTable is the header of an LSDA, as the personality routines of GCC, LLVM and Rust read it.
type exceptionTable struct {
	padBase                                 pointer
	padEncoding, typeEncoding, siteEncoding byte
	// Types lie below the address types, and exception specifications above it.
	actions, types uint64
}

func readExceptionHeader(r *cursor, function uint64) exceptionTable {
	t := exceptionTable{padBase: pointer{addr: function}, padEncoding: r.byte()}
	if t.padEncoding != encodingOmit {
		t.padBase = r.pointer(t.padEncoding, function)
	}
	if t.typeEncoding = r.byte(); t.typeEncoding != encodingOmit {
		distance := r.unsigned()
		t.types = r.addr + distance
	}
	t.siteEncoding = r.byte()
	size := r.unsigned()
	t.actions = r.addr + size
	if t.padBase.indirect || t.siteEncoding > formatMask || size > uint64(len(r.data)) {
		r.fail()
	}
	return t
}

// readExceptionTable reads the LSDA of code, and appends its call sites, which are in order.
func readExceptionTable(sites []callSite, r cursor, code *frameEntry) (exceptionTable, []callSite, bool) {
	t := readExceptionHeader(&r, code.begin)
	for reached := uint64(0); !r.bad && r.addr < t.actions && !t.isFollowedByPart(r, code); {
		start, size, pad, action := r.number(t.siteEncoding), r.number(t.siteEncoding), r.number(t.siteEncoding), r.unsigned()
		if limit := code.size; start < reached || start > limit || size > limit-start || r.addr > t.actions {
			return t, sites, false
		}
		reached = start + size
		site := callSite{begin: code.begin + start, limit: code.begin + reached}
		if pad != 0 {
			site.pad, site.action = t.padBase.addr+pad, action
		}
		if size > 0 {
			sites = append(sites, site)
		}
	}
	return t, sites, !r.bad
}

// isFollowedByPart reports whether the header of another part of the function comes next. With
// basic-block sections, LLVM counts the later parts' tables among the call sites of the earlier ones.
func (t *exceptionTable) isFollowedByPart(r cursor, code *frameEntry) bool {
	const alignment = 4
	for skipped := 0; skipped < alignment && len(r.data) > 0; skipped++ {
		if next := r; r.data[0] == t.padEncoding && readExceptionHeader(&next, code.begin) == *t && !next.bad {
			return true
		}
		if r.byte() != 0 {
			break
		}
	}
	return false
}

// catchStep is one thing that the search for a handler looks at: a filter, and the type that it names.
type catchStep struct {
	filter int64
	caught pointer
}

// maxCatchSteps bounds a chain of actions, which may form a loop.
const maxCatchSteps = 1 << 16

// appendCatches appends all that an action chain says. An exception specification is followed by its types.
func (t *exceptionTable) appendCatches(steps []catchStep, at memory, function uint64, action uint64) ([]catchStep, bool) {
	ok := true
	addType := func(filter uint64) {
		size := encodedSize(t.typeEncoding)
		r := at(t.types - filter*size)
		steps = append(steps, catchStep{int64(filter), r.pointer(t.typeEncoding, function)})
		ok = ok && !r.bad && size > 0 && len(steps) < maxCatchSteps
	}
	for next := t.actions + action - 1; ok && action != 0; {
		r := at(next)
		filter := r.signed()
		if filter > 0 {
			addType(uint64(filter))
		} else {
			steps = append(steps, catchStep{filter: filter})
		}
		if filter < 0 {
			list := at(t.types + uint64(-filter-1))
			for index := list.unsigned(); index != 0 && ok; index = list.unsigned() {
				addType(index)
			}
			steps, ok = append(steps, catchStep{}), ok && !list.bad && t.typeEncoding != encodingOmit
		}
		from := r.addr
		distance := r.signed()
		ok, next = ok && !r.bad && len(steps) < maxCatchSteps, from+uint64(distance)
		if distance == 0 {
			break
		}
	}
	return steps, ok
}
