// Package boltyaml reads BOLT's YAML profiles.
//
// They identify blocks by hashes that depend on LLVM's opcode tables, which postlink can't compute.
// But the low 16 bits of a block's hash are those of its offset, and that is enough to place it.
package boltyaml

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

type document struct {
	Header struct {
		Version  int      `yaml:"profile-version"`
		Name     string   `yaml:"binary-name"`
		BuildID  string   `yaml:"binary-build-id"`
		Flags    []string `yaml:"profile-flags"`
		Events   string   `yaml:"profile-events"`
		DFSOrder *bool    `yaml:"dfs-order"`
	}
	Functions []function
}

type function struct {
	Name   string
	ID     uint32 `yaml:"fid"`
	Exec   uint64
	Blocks []block
}

type block struct {
	ID           uint32 `yaml:"bid"`
	Instructions uint64 `yaml:"insns"`
	Hash, Events uint64
	Calls        []struct {
		Offset vaddr.Offset `yaml:"off"`
		Callee uint32       `yaml:"fid"`
		Entry  uint32       `yaml:"disc"`
		Count  uint64       `yaml:"cnt"`
	}
	Successors []struct {
		ID    uint32 `yaml:"bid"`
		Count uint64 `yaml:"cnt"`
	} `yaml:"succ"`
}

// Is reports whether text starts like a BOLT YAML profile.
func Is(text string) bool {
	first := recording.FirstLine(text)
	return first == "---" || first == "header:"
}

// Read parses a profile. If image is not nil, the profile must be of that build.
func Read(text string, image *recording.Image) (recording.Recording, error) {
	var doc document
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&doc); err != nil {
		// The error may list every line of the file.
		return recording.Recording{}, fmt.Errorf("not as BOLT writes it: %.160s", err.Error())
	}
	var more yaml.Node
	if err := decoder.Decode(&more); err == nil {
		return recording.Recording{}, fmt.Errorf("line %d: a second document starts; give each profile as a file of its own", more.Line)
	} else if !errors.Is(err, io.EOF) {
		return recording.Recording{}, fmt.Errorf("not as BOLT writes it: %.160s", err.Error())
	}
	header := doc.Header
	if header.Version != 1 {
		return recording.Recording{}, fmt.Errorf("expected BOLT's YAML with profile-version 1, found version %d", header.Version)
	}
	if image != nil && image.BuildID != "" && header.BuildID != "" && header.BuildID != "<unknown>" && !image.Is(header.Name, header.BuildID) {
		return recording.Recording{}, image.OtherBuild(header.BuildID)
	}
	c := converter{
		names:          make(map[uint32]string, len(doc.Functions)),
		addressOrder:   header.DFSOrder != nil && !*header.DFSOrder,
		sampled:        slices.Contains(header.Flags, "sample"),
		perInstruction: strings.Contains(header.Events, "cycles") || strings.Contains(header.Events, "instructions"),
	}
	for _, f := range doc.Functions {
		c.names[f.ID] = f.Name
	}
	for _, f := range doc.Functions {
		if err := c.function(f); err != nil {
			return recording.Recording{}, err
		}
	}
	return recording.Recording{Functions: c.functions.List(c.sampled)}, nil
}

type converter struct {
	functions recording.Functions
	names     map[uint32]string
	// addressOrder says that block ids rise with their offsets.
	addressOrder bool
	sampled      bool
	// perInstruction says that BOLT divided each block's samples by its length.
	perInstruction bool
}

func (c *converter) function(f function) error {
	offsets, err := c.offsets(f)
	if err != nil {
		return err
	}
	entries := f.Exec
	for _, b := range f.Blocks {
		start := offsets[b.ID]
		c.functions.Record(f.Name, profile.Record{Kind: profile.Sample, From: start, Count: c.samples(b)})
		for _, successor := range b.Successors {
			if to, ok := offsets[successor.ID]; ok {
				c.functions.Record(f.Name, profile.Record{Kind: profile.Exit, From: start, To: to, Count: successor.Count})
			}
		}
		for _, call := range b.Calls {
			record := profile.Record{Kind: profile.Branch, From: start + call.Offset, Target: c.names[call.Callee], Count: call.Count}
			switch {
			case record.Target == "":
				record.Target = profile.Unknown
			case call.Entry != 0:
				record.To = profile.UnknownOffset
			case call.Callee == f.ID:
				// As in .fdata, recursion is a record and not among the entries.
				record.Target, entries = "", entries-min(entries, call.Count)
			}
			c.functions.Record(f.Name, record)
		}
	}
	if !c.sampled {
		c.functions.Enter(f.Name, entries)
	}
	return nil
}

// samples undoes BOLT's scaling of a block's samples.
func (c *converter) samples(b block) uint64 {
	const scale = 1000
	if c.perInstruction {
		b.Events = profile.Scale(b.Events, b.Instructions)
	}
	return profile.Add(b.Events, scale-1) / scale
}

// offsets places each block by the low 16 bits of its hash.
func (c *converter) offsets(f function) (map[uint32]vaddr.Offset, error) {
	offsets := make(map[uint32]vaddr.Offset, len(f.Blocks))
	var previous vaddr.Offset
	for _, b := range f.Blocks {
		if b.Hash == 0 && b.ID != 0 {
			return nil, fmt.Errorf("block %d of %s has no hash to place it by; write the profile with a newer BOLT, or as .fdata", b.ID, f.Name)
		}
		offset := vaddr.Offset(uint16(b.Hash))
		// In a function over 64 KiB, take the offset with those bits that is nearest to the previous block. It may
		// be lower: the block that BOLT adds for a conditional tail call comes last, with its branch's offset.
		if nearest := int64(previous) + int64(int16(offset-previous)); c.addressOrder && nearest > 0 {
			offset = vaddr.Offset(nearest)
		}
		offsets[b.ID], previous = offset, offset
	}
	return offsets, nil
}
