package elfwrite

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// AddFrames adds the unwind tables of the old and the new code to the last segment.
//
// The old .eh_frame stays, under another name, because a static program hands its address to the unwinder
// at start-up. For code that it does not cover, the unwinder goes on to the new table through PT_GNU_EH_FRAME.
func (l *Layout) AddFrames(table *unwind.Table, fragments []unwind.Placed) error {
	if len(table.FDEs) == 0 {
		return nil
	}
	out, err := table.Write(l.Next(8), fragments, l.workers)
	if err != nil {
		return err
	}
	add := func(name string, addr vaddr.Out, align uint32, data []byte) *Section {
		l.next = vaddr.Virtual(l.file.Base, addr)
		s := l.Add(name, min(align, uint32(addr&-addr)), data)
		if old := l.file.Section(name); old != nil {
			l.inputs[old.Index].Name += ".orig"
		}
		return s
	}
	add(".gcc_except_table.postlink", out.ExceptAddr, 4, out.Except)
	add(".eh_frame", out.FramesAddr, 8, out.Frames)
	l.frameHeader = add(".eh_frame_hdr", out.HeaderAddr, 4, out.Header)
	return nil
}
