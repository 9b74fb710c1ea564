package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// progress times the engine's stages. On a terminal it also names the one that is running, once that takes a while.
type progress struct {
	out     io.Writer
	visible bool
	stages  []timedStage

	lock  sync.Mutex
	timer *time.Timer
	shown bool
}

type timedStage struct {
	name  string
	start time.Time
}

const progressInterval = 250 * time.Millisecond

func newProgress(out io.Writer, wanted bool) *progress {
	file, ok := out.(*os.File)
	return &progress{out: out, visible: wanted && ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (p *progress) start(stage string) {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.stages = append(p.stages, timedStage{stage, time.Now()})
	// While the user's workload runs, the terminal is its own.
	if stage == "train" || stage == "" {
		p.hide()
	} else if p.visible && p.timer == nil {
		p.timer = time.AfterFunc(progressInterval, p.show)
	}
}

func (p *progress) show() {
	p.lock.Lock()
	defer p.lock.Unlock()
	if p.timer != nil {
		fmt.Fprintf(p.out, "\rpostlink: %s... %.1f s\x1b[K", p.stages[len(p.stages)-1].name, time.Since(p.stages[0].start).Seconds())
		p.shown = true
		p.timer.Reset(progressInterval)
	}
}

func (p *progress) hide() {
	if p.timer != nil {
		p.timer.Stop()
	}
	if p.shown {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
	p.timer, p.shown = nil, false
}

func (p *progress) finish() { p.start("") }

func (p *progress) printTimes() {
	last := len(p.stages) - 1
	for i, stage := range p.stages[:last] {
		fmt.Fprintf(p.out, "%-12s %7.3f s\n", stage.name, p.stages[i+1].start.Sub(stage.start).Seconds())
	}
	fmt.Fprintf(p.out, "%-12s %7.3f s\n", "total", p.stages[last].start.Sub(p.stages[0].start).Seconds())
}
