package llvmsample

import (
	"encoding/binary"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

const nested = `main:1000:3
 1: 3
 2.3: 20 foo:15 bar:5
 4: inl:300
  1: 290
  2: deeper:10
   7: 10 foo:10
foo:200:25
 0: 25
`

const contexts = `[main:2.3 @ foo]:200:15
 1: 15
[main:4 @ bar:1 @ foo]:100:10
 1: 10 baz:4
[main]:50:1
 2: 1
`

// normal replaces names with GUIDs and sorts, so that all forms of a profile compare equal.
func normal(r recording.Recording) []profile.Function {
	number := func(name string) string { return strconv.FormatUint(nametable.GUID(name), 10) }
	functions := profile.Merge([]profile.Weighted{{Functions: r.Functions, Weight: 1}})
	for i := range functions {
		functions[i].Name = number(functions[i].Name)
		for j := range functions[i].Records {
			functions[i].Records[j].Target = number(functions[i].Records[j].Target)
		}
	}
	return profile.Merge([]profile.Weighted{{Functions: functions, Weight: 1}})
}

func readText(t *testing.T, text string) recording.Recording {
	t.Helper()
	r, err := ReadText(text)
	if err != nil || !IsText(text) {
		t.Fatal(IsText(text), err)
	}
	return r
}

func convert(t testing.TB, text, flags string) []byte {
	t.Helper()
	command := []string{"llvm-profdata-19", "merge", "--sample", importtest.Write(t, "in", []byte(text)), "-o", importtest.Write(t, "out", nil)}
	importtest.Run(t, append(command, strings.Fields(flags)...)...)
	return importtest.Read(t, command[5])
}

func checkNames(t *testing.T, names nametable.Table) {
	t.Helper()
	has := func(name string) bool { _, found := names.Find(nametable.GUID(name)); return found }
	if !has("foo") || !has("15822663052811949562") || has("absent") {
		t.Error("the name table gives wrong answers")
	}
}

func TestText(t *testing.T) {
	r := readText(t, nested)
	checkNames(t, r.Names)
	main := importtest.Find(t, r.Functions, "main")
	inlined := profile.InlineContext(0, 4, nametable.GUID("inl"))
	for _, line := range []profile.Line{{Line: 2, Discriminator: 3, Count: 20}, {Context: inlined, Line: 1, Count: 290}} {
		if !slices.Contains(main.Lines, line) {
			t.Errorf("%+v is not in %+v", line, main.Lines)
		}
	}
	if main.Entries != 3 || importtest.Total(main, profile.Uses, "foo") != 25 || importtest.Total(main, profile.Heat, "") != 1000 {
		t.Errorf("main %+v", main)
	}
	if foo := importtest.Find(t, readText(t, contexts).Functions, "foo"); foo.Entries != 25 || foo.Lines[0].Count != 25 {
		t.Errorf("foo %+v", foo)
	}
	if probed := readText(t, "f:5:1\n 1: 5\n !CFGChecksum: 7\n").Functions[0]; len(probed.Lines) > 0 {
		t.Error("probes were taken for lines")
	}
}

func TestEveryFormAgrees(t *testing.T) {
	for _, text := range []string{nested, contexts, "main:5:1\n 1: 5 foo:1\n !CFGChecksum: 7\n"} {
		want := normal(readText(t, text))
		if got := normal(readText(t, string(convert(t, text, "--text")))); !reflect.DeepEqual(got, want) {
			t.Errorf("text: got %+v\nwant %+v", got, want)
		}
		for _, flags := range []string{"", "--compress-all-sections", "--use-md5", "--use-md5 --compress-all-sections"} {
			data := convert(t, text, "--extbinary "+flags)
			r, err := ReadBinary(data)
			if got := normal(r); err != nil || !IsBinary(data) || !reflect.DeepEqual(got, want) {
				t.Fatalf("%q: %v\ngot  %+v\nwant %+v", flags, err, got, want)
			}
			checkNames(t, r.Names)
		}
	}
}

func numbers(values ...uint64) (data []byte) {
	for _, v := range values {
		data = binary.AppendUvarint(data, v)
	}
	return data
}

// handMade is a profile with a given name section, in which function 0 calls function 1.
func handMade(flags uint64, names []byte) []byte {
	body := numbers(3, 0, 20, 1, 2, 0, 20, 1, 1, 15, 0)
	data := numbers(magic<<8|formExtensible, version)
	start, size := uint64(len(data)+9*8), uint64(len(names))
	for _, v := range []uint64{2, sectionNames, flags, start, size, sectionProfiles, 0, start + size, uint64(len(body))} {
		data = binary.LittleEndian.AppendUint64(data, v)
	}
	return slices.Concat(data, names, body)
}

// llvm-profdata-19 writes neither of these name tables. It reads the first, which checks handMade.
func TestNameTablesWithoutAWriter(t *testing.T) {
	main, foo := nametable.GUID("main"), nametable.GUID("foo")
	variable := handMade(namesMD5, numbers(2, main, foo))
	spans := slices.Concat(numbers(0, 1, 1), nametable.NewEytzinger([]uint64{main}), nametable.NewEytzinger([]uint64{foo}))
	const eytzinger = namesMD5 | namesFixedLength | namesEytzinger
	want := normal(readText(t, "main:20:3\n 2: 20 foo:15\n"))
	if got := normal(readText(t, string(convert(t, string(variable), "--text")))); !reflect.DeepEqual(got, want) {
		t.Errorf("llvm-profdata reads %+v", got)
	}
	for _, data := range [][]byte{variable, handMade(eytzinger, spans)} {
		r, err := ReadBinary(data)
		if got := normal(r); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%v\ngot  %+v\nwant %+v", err, got, want)
		}
		checkNames(t, r.Names)
	}
	if _, err := ReadBinary(handMade(eytzinger, append(spans, 0))); err == nil {
		t.Error("spans that do not fill their section were accepted")
	}
}

func TestFaults(t *testing.T) {
	for _, line := range []string{"   1: 5", " x: 5", " 1: 5 foo", "\t1: 5", "g:1", " 1: inl"} {
		if _, err := ReadText("f:1:1\n" + line); err == nil || !strings.HasPrefix(err.Error(), "line 2: ") {
			t.Errorf("%q: %v", line, err)
		}
	}
	if _, err := ReadBinary(convert(t, nested, "--binary")); err == nil || !strings.Contains(err.Error(), "llvm-profdata") {
		t.Errorf("plain binary: %v", err)
	}
	data := convert(t, nested, "--extbinary")
	if _, err := ReadBinary(data[:len(data)-3]); err == nil {
		t.Error("a file cut short was accepted")
	}
}

func FuzzReadText(f *testing.F) {
	f.Add(nested)
	f.Add(contexts)
	f.Fuzz(func(_ *testing.T, text string) { _, _ = ReadText(text) })
}

func FuzzReadBinary(f *testing.F) {
	f.Add(convert(f, nested, "--extbinary --use-md5"))
	f.Add(convert(f, nested, "--extbinary --compress-all-sections"))
	f.Add(convert(f, contexts, "--extbinary"))
	f.Fuzz(func(_ *testing.T, data []byte) {
		if r, err := ReadBinary(data); err == nil && r.Names != nil {
			r.Names.Find(nametable.GUID("main"))
		}
	})
}
