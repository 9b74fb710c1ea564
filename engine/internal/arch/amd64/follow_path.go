package amd64

// Path says where a followed value is: in Reg, or Depth loads away from it. With a Depth of 1 and
// an offset of 8, the value is the word at 8(Reg). That covers stack slots and fields of structures alike.
type Path struct {
	Reg   Reg
	Depth uint8
	// Displaced says that an offset has been added to the value, so that it points into a function and not at its entry.
	Displaced bool
	// FromGOT says that the value is still a distance from the GOT, as in the large code model. The next addition makes it an address.
	FromGOT bool
	// stale says that the value has been in a stack slot which a callee may have overwritten.
	stale bool
	// age counts the calls since the value was stored in its stack slot.
	age     uint8
	Offsets [maxDepth]int32
}

const (
	maxDepth = 2
	// A callee may overwrite a stack slot unseen, so a slot is dropped after maxAge calls, or after the first call once its
	// address is taken. Slots at RBP don't age: that is unoptimized code, which never reuses one for another variable.
	maxAge = 4
)

// These stand in a Path for what is no general register.
const (
	// Immediate and Displacement say that the value is a field of the instruction itself, which is where following starts.
	Immediate Reg = NoReg + 1 + iota
	Displacement
	// firstVector is XMM0. A vector register counts as a pointer to its 16 bytes.
	firstVector
)

// Arguments lists the registers of a call's first arguments, in order.
var Arguments = [...]Reg{RDI, RSI, RDX, RCX, R8, R9}

// IsArgument reports whether a callee may find the value through its argument registers.
func (p Path) IsArgument() bool { return regSet(Arguments[:]...).Has(p.Reg) }

// IsResult reports whether a return passes the value to the caller.
func (p Path) IsResult() bool { return (p.Reg == RAX || p.Reg == RDX) && p.Depth == 0 }

// AfterCall returns where the value is after a call, if it is still known.
func (p Path) AfterCall() (Path, bool) {
	survives := (calleeSaved | 1<<RSP).Has(p.Reg) && p.age < maxAge
	if p.Reg == RSP {
		p.age++
	}
	p.stale = p.stale || p.inFrame()
	return p, survives
}

func (p Path) inFrame() bool { return p.Reg == RSP || p.Reg == RBP && p.Offsets[0] < 0 }

// Behind returns the path to the same value once the content of p.Reg has been stored at offset(reg).
func (p Path) Behind(reg Reg, offset int64) (Path, bool) {
	behind := p
	behind.Reg, behind.Depth, behind.age = reg, p.Depth+1, 0
	behind.Offsets[0] = int32(offset)
	copy(behind.Offsets[1:], p.Offsets[:])
	return behind, p.Depth < maxDepth
}

// Split undoes Behind: it returns the offset of the path's first load, and what is left after that.
func (p Path) Split() (offset int32, rest Path) { return p.Offsets[0], p.loaded() }

func (p Path) loaded() Path {
	rest := p
	rest.Reg, rest.Depth, rest.age, rest.Offsets = 0, p.Depth-1, 0, [maxDepth]int32{p.Offsets[1]}
	return rest
}
