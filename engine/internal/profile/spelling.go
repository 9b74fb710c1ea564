package profile

import (
	"strconv"
	"strings"
)

// ParseName returns the empty function spelled "name", "name/N" or "name/file/N".
func ParseName(spelled string) Function {
	slash := strings.LastIndexByte(spelled, '/')
	if slash <= 0 {
		return Function{Name: spelled}
	}
	rank, err := strconv.ParseUint(spelled[slash+1:], 10, 32)
	if err != nil || rank == 0 {
		return Function{Name: spelled}
	}
	if name, file, _ := strings.Cut(spelled[:slash], "/"); name != "" && file != "" {
		return Function{Name: name, File: file, FileRank: uint32(rank)}
	}
	return Function{Name: spelled[:slash], Rank: uint32(rank)}
}

// Spell returns "name" for a global and "name/N" for a local symbol.
func Spell(name string, rank uint32) string {
	if rank == 0 {
		return name
	}
	return name + "/" + strconv.FormatUint(uint64(rank), 10)
}

// Spelled is the function's name in the form that ParseName reads.
func (f *Function) Spelled() string {
	if f.Rank == 0 && f.FileRank > 0 {
		return Spell(f.Name+"/"+f.File, f.FileRank)
	}
	return Spell(f.Name, f.Rank)
}
