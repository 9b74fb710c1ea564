package wrapper

import (
	"encoding/binary"
	"errors"
	"strings"
)

// parseProcArgs reads macOS's record of a command line: the count of arguments, the program's path,
// padding, the arguments and the environment. It is built everywhere, so that Linux can test it.
func parseProcArgs(record []byte) (program string, args []string, err error) {
	const countSize = 4
	if len(record) >= countSize {
		count := int(binary.NativeEndian.Uint32(record))
		program, rest, _ := strings.Cut(string(record[countSize:]), "\x00")
		if words := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00"); 0 < count && count < len(words) {
			return program, words[1:count], nil
		}
	}
	return "", nil, errors.New("its command line is cut short")
}
