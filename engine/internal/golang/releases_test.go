package golang

import (
	"debug/dwarf"
	"debug/elf"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/internal/goroots"
)

// TestReleases checks each release's table, and what this package takes for granted, against a program that the release builds.
func TestReleases(t *testing.T) {
	roots := must(goroots.All())
	for _, r := range releases() {
		i := slices.IndexFunc(roots, func(root goroots.Root) bool { return root.Release == r.name })
		if i < 0 {
			t.Fatalf("scripts/setup has not installed %s", r.name)
		}
		for _, experiment := range slices.AppendSeq([]string{""}, maps.Keys(r.mapSizeWith)) {
			t.Run(strings.TrimSpace(r.name+" "+experiment), func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "kinds")
				build := exec.Command(filepath.Join(roots[i].Bin(), "go"), "build", "-o", path, "kinds.go")
				build.Dir, build.Env = "testdata", append(os.Environ(), "GO111MODULE=off", "GOROOT=", "GOTOOLCHAIN=local", "GOEXPERIMENT="+experiment)
				if text, err := build.CombinedOutput(); err != nil {
					t.Fatalf("%v\n%s", err, text)
				}
				file := must(elffile.Parse(must(os.ReadFile(path))))
				layouts, d := must(releaseOf(file)), readDeclarations(t, path)
				d.checkModule(layouts)
				d.checkFunctions()
				d.checkTypes(layouts)
				if !t.Failed() {
					checkReferences(t, must(Read(file)))
				}
			})
		}
	}
}

// declarations are the structs and constants in a program's DWARF.
type declarations struct {
	*testing.T
	structs   map[string]*dwarf.StructType
	constants map[string]int64
}

func readDeclarations(t *testing.T, path string) declarations {
	file := must(elf.Open(path))
	defer file.Close()
	data, d := must(file.DWARF()), declarations{t, map[string]*dwarf.StructType{}, map[string]int64{}}
	for r := data.Reader(); ; {
		entry := must(r.Next())
		if entry == nil {
			return d
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		name = strings.TrimPrefix(name, "internal/")
		if value, ok := entry.Val(dwarf.AttrConstValue).(int64); ok {
			d.constants[name] = value
		} else if entry.Tag == dwarf.TagStructType {
			d.structs[name], _ = must(data.Type(entry.Offset)).(*dwarf.StructType)
		}
	}
}

// wantStruct checks a struct's size, unless that is 0, and the offsets of some fields. It returns all fields.
func (d declarations) wantStruct(name string, size uintptr, offsets map[string]uintptr) map[string]*dwarf.StructField {
	d.Helper()
	s, fields := d.structs[name], map[string]*dwarf.StructField{}
	if s == nil {
		d.Fatalf("the runtime has no %s", name)
	}
	if size != 0 && s.ByteSize != int64(size) {
		d.Errorf("%s has %d bytes, not %d", name, s.ByteSize, size)
	}
	for _, f := range s.Field {
		fields[f.Name] = f
	}
	for field, offset := range offsets {
		if f := fields[field]; f == nil {
			d.Errorf("%s has no field %s", name, field)
		} else if f.ByteOffset != int64(offset) {
			d.Errorf("%s.%s is at %d, not %d", name, field, f.ByteOffset, offset)
		}
	}
	return fields
}

func (d declarations) wantConstants(want map[string]int64) {
	d.Helper()
	for name, value := range want {
		if got, ok := d.constants[name]; !ok {
			d.Errorf("the runtime has no %s", name)
		} else if got != value {
			d.Errorf("%s is %d, not %d", name, got, value)
		}
	}
}

func (d declarations) checkModule(r release) {
	offsets := map[string]uintptr{}
	for name, offset := range r.offsets() {
		offsets[name] = uintptr(offset)
	}
	fields := d.wantStruct("runtime.moduledata", uintptr(r.moduleSize), offsets)
	for name, memory := range new(ModuleData).fields() {
		if _, isListed := offsets[name]; fields[name] != nil && (!isListed || fields[name].Type.Size() != int64(len(memory))) {
			d.Errorf("runtime.moduledata.%s has %d bytes at %d, which the table does not say", name, fields[name].Type.Size(), fields[name].ByteOffset)
		}
	}
	d.wantStruct("runtime.pcHeader", 72, map[string]uintptr{"magic": 0, "funcnameOffset": headerNamesOffset})
}

func (d declarations) checkFunctions() {
	var f FuncRecord
	d.wantStruct("runtime._func", unsafe.Sizeof(f), map[string]uintptr{
		"entryOff": unsafe.Offsetof(f.EntryOff), "nameOff": unsafe.Offsetof(f.NameOff), "deferreturn": unsafe.Offsetof(f.DeferReturn),
		"pcsp": unsafe.Offsetof(f.PCSP), "pcfile": unsafe.Offsetof(f.PCFile), "pcln": unsafe.Offsetof(f.PCLn), "npcdata": unsafe.Offsetof(f.NPCData),
		"funcID": unsafe.Offsetof(f.FuncID), "flag": unsafe.Offsetof(f.Flag), "nfuncdata": unsafe.Offsetof(f.NFuncData),
	})
	d.wantStruct("runtime.functab", unsafe.Sizeof(FuncTab{}), map[string]uintptr{"entryoff": 0, "funcoff": unsafe.Offsetof(FuncTab{}.FuncOff)})
	d.wantStruct("runtime.inlinedCall", unsafe.Sizeof(InlinedCall{}), map[string]uintptr{"parentPc": unsafe.Offsetof(InlinedCall{}.ParentPC)})
	d.wantStruct("runtime.findfuncbucket", 20, map[string]uintptr{"subbuckets": 4})
	d.wantConstants(map[string]int64{
		"abi.FuncIDNormal": funcIDNormal, "abi.FuncIDWrapper": funcIDWrapper, "abi.FuncFlagAsm": funcFlagAsm, "abi.FuncTabBucketSize": 4096,
		"abi.PCDATA_UnsafePoint": PCDataUnsafePoint, "abi.PCDATA_InlTreeIndex": PCDataInlTreeIndex, "abi.FUNCDATA_InlTree": FuncDataInlTree,
		"abi.UnsafePointSafe": UnsafePointSafe, "abi.UnsafePointUnsafe": UnsafePointUnsafe,
	})
	// The values in these tables hold no place in their function, so moved code can keep them.
	portable := strings.Fields(`PCDATA_UnsafePoint PCDATA_StackMapIndex PCDATA_InlTreeIndex PCDATA_ArgLiveIndex PCDATA_PanicBounds
		FUNCDATA_ArgsPointerMaps FUNCDATA_LocalsPointerMaps FUNCDATA_StackObjects FUNCDATA_OpenCodedDeferInfo FUNCDATA_ArgInfo FUNCDATA_ArgLiveInfo FUNCDATA_WrapInfo`)
	for name := range d.constants {
		if name = strings.TrimPrefix(name, "abi."); (strings.HasPrefix(name, "PCDATA_") || strings.HasPrefix(name, "FUNCDATA_")) &&
			name != "FUNCDATA_InlTree" && !slices.Contains(portable, name) {
			d.Errorf("%s is new: if it holds places in the code, package gotables must translate them", name)
		}
	}
}

func (d declarations) checkTypes(r release) {
	var t typeHeader
	d.wantStruct("abi.Type", typeSize, map[string]uintptr{
		"PtrBytes": unsafe.Offsetof(t.pointerBytes), "TFlag": unsafe.Offsetof(t.flags), "Align_": unsafe.Offsetof(t.align), "FieldAlign_": unsafe.Offsetof(t.fieldAlign),
		"Kind_": unsafe.Offsetof(t.kind), "GCData": unsafe.Offsetof(t.gcData), "Str": unsafe.Offsetof(t.name),
	})
	var u uncommonType
	d.wantStruct("abi.UncommonType", unsafe.Sizeof(u), map[string]uintptr{"Mcount": unsafe.Offsetof(u.count), "Xcount": unsafe.Offsetof(u.exported), "Moff": unsafe.Offsetof(u.offset)})
	d.wantStruct("abi.Method", unsafe.Sizeof(method{}), map[string]uintptr{"Name": 0, "Ifn": unsafe.Offsetof(method{}.code), "Tfn": unsafe.Offsetof(method{}.code) + 4})
	d.wantStruct("abi.ITab", itabMethodsOffset+8, map[string]uintptr{"Inter": 0, "Fun": itabMethodsOffset})
	d.wantStruct("abi.InterfaceType", 0, map[string]uintptr{"Methods": interfaceMethodsOffset})
	for kind, names := range map[reflect.Kind][]string{
		reflect.Array: {"ArrayType"}, reflect.Chan: {"ChanType"}, reflect.Func: {"FuncType"}, reflect.Interface: {"InterfaceType"},
		reflect.Map: {"MapType", "SwissMapType", "OldMapType"}, reflect.Pointer: {"PtrType"}, reflect.Slice: {"SliceType"}, reflect.Struct: {"StructType"},
	} {
		name := names[max(0, slices.IndexFunc(names, func(name string) bool { return d.structs["abi."+name] != nil }))]
		d.wantStruct("abi."+name, uintptr(typeSize+r.kindSize(kind)), nil)
	}
	mask, ok := d.constants["abi.KindMask"]
	if !ok {
		mask = 255
	}
	if mask != int64(r.kindMask) {
		d.Errorf("the mask of a type's kind is %d, not %d", mask, r.kindMask)
	}
}

// checkReferences shows that the module and the references in testdata/kinds.go are found where the linker puts them.
func checkReferences(t *testing.T, p *Program) {
	if want, _ := p.Symbol(firstModuleSymbol); p.ModuleAddr != want {
		t.Errorf("the module is at %#x, not %#x", want, p.ModuleAddr)
	}
	wantAmong := func(table string, sites []vaddr.In, targets map[vaddr.In]bool, names ...string) {
		for _, site := range sites {
			word := p.word(vaddr.Virtual(p.file.Base, site))
			if targets[p.file.Address(word)] = true; !p.isEntry(word) {
				t.Errorf("%#x is taken for one of the %s, but leads to no function", site, table)
			}
		}
		for _, name := range names {
			if addr, _ := p.Symbol("main." + name); !targets[addr] {
				t.Errorf("%s is not among the %s", name, table)
			}
		}
	}
	methods := map[vaddr.In]bool{}
	for _, target := range p.MethodOffsets() {
		methods[target] = true
	}
	wantAmong("methods of types", nil, methods, "anArray.size", "aChan.size", "aFunc.size", "aMap.size", "aNumber.size", "aSlice.size", "aStruct.size", "(*aPointer).size")
	wantAmong("methods of interface tables", p.itabMethods(), map[vaddr.In]bool{}, "(*aPointer).size")
	wantAmong("function values", p.functionValues(), map[vaddr.In]bool{}, "valued")
}
