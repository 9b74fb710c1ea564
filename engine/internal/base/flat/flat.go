// Package flat views bytes as arrays of records, without copying.
//
// A large binary has millions of symbols and relocations, and decoding each into a Go value would
// cost more than using it. So tables are read where they are mapped. That needs records without
// pointers, and a little-endian machine.
package flat

import "unsafe"

// Records views the whole records in data.
func Records[T any](data []byte) []T {
	size := int(unsafe.Sizeof(*new(T)))
	if len(data) < size {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&data[0])), len(data)/size)
}

// Bytes views records as bytes. T must have no padding, or the bytes are not determined.
func Bytes[T any](records []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(records))), len(records)*int(unsafe.Sizeof(*new(T))))
}

// String views data as a string, which lives only as long as data stays mapped and unchanged.
func String(data []byte) string {
	return unsafe.String(unsafe.SliceData(data), len(data))
}

// Extend appends a zero record and returns it, to be filled in place. On a hot path that is several times faster than
// appending a literal, which is built field by field on the stack and then stalls the wide loads that copy it.
func Extend[T any](list *[]T) *T {
	var zero T
	*list = append(*list, zero)
	return &(*list)[len(*list)-1]
}

// Cleared returns n zero records, in the memory of list if they fit.
func Cleared[T any](list []T, n int) []T { return append(list[:0], make([]T, n)...) }
