package dwarf

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/adler32"
	"io"
	"slices"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/elffile"
)

const compressionHeaderSize = 24

// uncompressed returns the content of a section.
func uncompressed(s *elffile.Section) ([]byte, error) {
	if !s.Has(elf.SHF_COMPRESSED) {
		return s.Data, nil
	}
	if len(s.Data) < compressionHeaderSize {
		return nil, errCutShort
	}
	header, packed := flat.Records[elf.Chdr64](s.Data)[0], bytes.NewReader(s.Data[compressionHeaderSize:])
	var stream io.Reader
	switch elf.CompressionType(header.Type) {
	case elf.COMPRESS_ZLIB:
		inflater, err := zlib.NewReader(packed)
		if err != nil {
			return nil, err
		}
		stream = inflater
	case elf.COMPRESS_ZSTD:
		decoder, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		stream = decoder
	default:
		return nil, fmt.Errorf("compression of type %d", header.Type)
	}
	// The header's size may be wrong, so allocate in advance no more than 32 times the compressed size.
	data := bytes.NewBuffer(make([]byte, 0, min(header.Size, 32*uint64(len(s.Data)))+bytes.MinRead))
	if _, err := data.ReadFrom(io.LimitReader(stream, int64(header.Size)+1)); err != nil || uint64(data.Len()) != header.Size {
		return nil, errors.New("damaged compressed data")
	}
	return data.Bytes(), nil
}

// compressLike compresses a section's new content as its old one was, in shards that workers share.
func compressLike(old *elffile.Section, s *section, workers parallel.Workers) ([][]byte, error) {
	const shardSize = 1 << 20
	var shards [][][]byte
	size := shardSize
	checksum := adler32.New()
	for _, part := range s.parts {
		for piece := range slices.Chunk(part, shardSize) {
			if size >= shardSize {
				shards, size = append(shards, nil), 0
			}
			shards[len(shards)-1], size = append(shards[len(shards)-1], piece), size+len(piece)
		}
	}
	header := flat.Records[elf.Chdr64](old.Data)[0]
	header.Size = s.size
	isZlib := elf.CompressionType(header.Type) == elf.COMPRESS_ZLIB
	packed := make([][]byte, len(shards))
	err := workers.Try(len(shards)+1, func(_, i int) (err error) {
		if i > 0 {
			packed[i-1], err = compressShard(shards[i-1], isZlib)
		} else if isZlib {
			for _, part := range s.parts {
				checksum.Write(part)
			}
		}
		return err
	})
	if isZlib {
		// A zlib header goes before the deflate blocks, and after them an empty last block and the checksum.
		packed = slices.Concat([][]byte{{0x78, 0x01}}, packed, [][]byte{binary.BigEndian.AppendUint32([]byte{0x03, 0x00}, checksum.Sum32())})
	}
	return slices.Insert(packed, 0, flat.Bytes([]elf.Chdr64{header})), err
}

// compressShard returns deflate blocks that end on a byte boundary, or a zstd frame.
func compressShard(pieces [][]byte, isZlib bool) ([]byte, error) {
	data := slices.Concat(pieces...)
	if !isZlib {
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedDefault), zstd.WithLowerEncoderMem(true))
		if err != nil {
			return nil, err
		}
		return slices.Clone(encoder.EncodeAll(data, nil)), encoder.Close()
	}
	var out bytes.Buffer
	deflater, err := flate.NewWriter(&out, 6)
	if err != nil {
		return nil, err
	}
	_, err = deflater.Write(data)
	err = cmp.Or(err, deflater.Flush())
	return out.Bytes(), err
}
