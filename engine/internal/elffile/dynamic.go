package elffile

import "debug/elf"

// IsLibrary reports whether the file is a shared library and not a program.
func (f *File) IsLibrary() bool {
	flags, _ := f.DynamicValue(elf.DT_FLAGS_1)
	_, named := f.DynamicValue(elf.DT_SONAME)
	return f.IsPIC() && elf.DynFlag1(flags)&elf.DF_1_PIE == 0 && (named || f.Segment(elf.PT_INTERP) == nil)
}

// DynamicEntry returns the position in Dynamic of the first entry with the tag, or -1.
func (f *File) DynamicEntry(tag elf.DynTag) int {
	for i, d := range f.Dynamic {
		if elf.DynTag(d.Tag) == tag {
			return i
		}
		if elf.DynTag(d.Tag) == elf.DT_NULL {
			break
		}
	}
	return -1
}

// DynamicValue returns the value of the first dynamic entry with the tag.
func (f *File) DynamicValue(tag elf.DynTag) (uint64, bool) {
	if i := f.DynamicEntry(tag); i >= 0 {
		return f.Dynamic[i].Val, true
	}
	return 0, false
}
