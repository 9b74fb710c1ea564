package elfwrite

import (
	"github.com/postlink/postlink/engine/internal/unwind"
)

// AddFrames adds the unwind tables of the old and the new code to the last
// segment. The old .eh_frame stays under another name, since static programs
// register it at start-up; the unwinder then finds the rest through PT_GNU_EH_FRAME.
func (im *Image) AddFrames(table *unwind.Table, fragments []unwind.Placed) error {
	if len(table.FDEs) == 0 {
		return nil
	}
	out, err := table.Write(im.Next(8), fragments, im.workers)
	if err != nil {
		return err
	}
	add := func(name string, addr, align uint32, data []byte) *Section {
		im.next = uint64(addr)
		s := im.Add(name, min(align, addr&-addr), data)
		if old := im.file.Section(name); old != nil {
			im.Of(old).Name += ".orig"
		}
		return s
	}
	add(".gcc_except_table.postlink", out.ExceptAddr, 4, out.Except)
	add(".eh_frame", out.FramesAddr, 8, out.Frames)
	im.frameHeader = add(".eh_frame_hdr", out.HeaderAddr, 4, out.Header)
	return nil
}
