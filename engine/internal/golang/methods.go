package golang

import (
	"encoding/binary"
	"iter"
	"reflect"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// typeHeader is abi.Type (internal/abi/type.go).
type typeHeader struct {
	size, pointerBytes             uint64
	_                              uint32
	flags, align, fieldAlign, kind uint8
	_, gcData                      uint64
	name, _                        uint32
}

const typeSize = 48

// uncommonType is abi.UncommonType, which follows the part of a type that depends on its kind.
type uncommonType struct {
	_               uint32
	count, exported uint16
	offset, _       uint32
}

// method is abi.Method. Its code is Ifn, for calls through an interface, and Tfn, for direct ones.
// Both count from the module's text.
type method struct {
	name, _ uint32
	code    [2]uint32
}

// kindSize returns how many bytes a type of the kind has after its typeHeader.
func (r *release) kindSize(kind reflect.Kind) uint32 {
	switch kind {
	case reflect.Pointer, reflect.Slice, reflect.Func:
		return 8
	case reflect.Chan:
		return 16
	case reflect.Array:
		return 24
	case reflect.Struct, reflect.Interface:
		return 32
	case reflect.Map:
		return r.mapSize - typeSize
	default:
		return 0
	}
}

// MethodOffsets yields the place of each offset of code in a method table, and the function that it leads to.
//
// No table lists all types, so this tries every aligned place for the shape of one. To rule out
// a chance match, the function's name must end in that of the method.
func (p *Program) MethodOffsets() iter.Seq2[vaddr.In, vaddr.In] {
	start, ok := p.file.Base.In(p.Module.Types)
	if !ok {
		return func(func(site, target vaddr.In) bool) {}
	}
	types := p.group(start, func(name string) bool { return strings.HasPrefix(name, "type") })
	return func(yield func(site, target vaddr.In) bool) {
		for at := uint32(-start % 8); int(at)+typeSize <= len(types); at += 8 {
			first, methods := p.release.methodsAt(types, at)
			for i, m := range methods {
				for j, offset := range m.code {
					f, ok := p.FuncAt(vaddr.Add(p.Text, offset))
					site := vaddr.Add(start, first+uint32(16*i+8+4*j))
					if ok && strings.HasSuffix(p.nameOf(f), "."+typeName(types, m.name)) && !yield(site, f.Code.Start) {
						return
					}
				}
			}
		}
	}
}

// methodsAt returns the methods of the type at an offset in types, and the offset of the first.
// It returns none unless the bytes there look like a type with methods.
func (r *release) methodsAt(types []byte, at uint32) (first uint32, methods []method) {
	const tflagUncommon, listSize = 1, 16
	t := &flat.Records[typeHeader](types[at:])[0]
	kind := reflect.Kind(t.kind & r.kindMask)
	if t.flags&tflagUncommon == 0 || kind == reflect.Invalid || kind > reflect.UnsafePointer || t.pointerBytes > t.size ||
		t.align != t.fieldAlign || t.align == 0 || t.align&(t.align-1) != 0 || typeName(types, t.name) == "" {
		return 0, nil
	}
	at += typeSize + r.kindSize(kind)
	if int(at)+listSize > len(types) {
		return 0, nil
	}
	list := flat.Records[uncommonType](types[at:])[0]
	end := uint64(at) + uint64(list.offset) + 16*uint64(list.count)
	if list.exported > list.count || list.offset < listSize || list.offset%4 != 0 || end > uint64(len(types)) {
		return 0, nil
	}
	return at + list.offset, flat.Records[method](types[at+list.offset : end])
}

// typeName reads an abi.Name: flags, a length and the text.
func typeName(types []byte, offset uint32) string {
	if int(offset) >= len(types) {
		return ""
	}
	data := types[offset+1:]
	if length, n := binary.Uvarint(data); n > 0 && length <= uint64(len(data)-n) {
		return flat.String(data[n:][:length])
	}
	return ""
}
