// This program uses all that depends on the runtime's tables of code. With an
// argument it takes other paths, which a profile without one calls cold.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"time"
)

var unseen = len(os.Args) > 1

type node struct {
	next  *node
	value int
}

// grow has pointers into its own frame while the stack is copied, scanned and shrunk.
//
//go:noinline
func grow(depth int, parent *node) int {
	local, heap := node{parent, depth}, &node{value: depth}
	sink.Store(heap)
	if depth == 0 {
		runtime.GC()
		sum := 0
		for n := &local; n != nil; n = n.next {
			sum += n.value
		}
		return sum
	}
	if unseen && depth%500 == 0 {
		runtime.GC()
		return grow(depth-1, &local) + heap.value + local.value
	}
	return grow(depth-1, &local) + heap.value
}

var sink atomic.Pointer[node]

// spin makes no calls, so only a signal can stop it for the collector.
//
//go:noinline
func spin(stop *atomic.Bool, ring *node) int {
	for !stop.Load() {
		if ring = ring.next; ring.value < 0 {
			return -1
		} else if ring.value == 0 {
			ring.next.value = 7
		}
	}
	return ring.value * 0
}

func preempt() int {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var stop atomic.Bool
	done := make(chan int)
	go func() {
		ring := &node{}
		ring.next = &node{ring, 1}
		done <- spin(&stop, ring)
	}()
	for range 3 {
		runtime.Gosched()
		runtime.GC()
	}
	stop.Store(true)
	return <-done
}

//go:noinline
func rescue(kind int, list []int, p *node) (result string) {
	defer func() { result += fmt.Sprint(" ", recover()) }()
	result = "fine"
	switch kind {
	case 1:
		result = fmt.Sprint(list[kind+len(list)])
	case 2:
		result = fmt.Sprint(p.value)
	case 3:
		result = fmt.Sprint(list[kind:1+len(list)*9], 1/(kind-3))
	case 4:
		panic(errors.New("thrown"))
	}
	return result
}

//go:noinline
func rescueInLoop(n int) (count int) {
	for i := range n {
		defer func() {
			if recover() != nil {
				count += 100
			}
			count += i
		}()
	}
	if unseen {
		var missing map[int]int
		missing[n] = n
	}
	return count
}

//go:noinline
func choose(n int) string {
	switch n {
	case 0:
		return "a"
	case 1:
		return "b" + choose(n+1)
	case 2:
		return "c"
	case 3:
		return strings.Repeat("d", n)
	case 4:
		return "e"
	case 5:
		return "f" + choose(n-2)
	case 6:
		return "g"
	case 7:
		return "h"
	case 8:
		return "i"
	}
	return "?"
}

func frames() (text string) {
	pcs := make([]uintptr, 16)
	list := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs)])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = list.Next()
		text += fmt.Sprintf("%s@%s:%d(inlined %v) ", frame.Function, filepath.Base(frame.File), frame.Line, frame.Func == nil)
	}
	return text
}

func inner() string  { return frames() }
func middle() string { return inner() }

//go:noinline
func outer() string {
	if unseen {
		pc, _, line, _ := runtime.Caller(0)
		isOneFunction := runtime.FuncForPC(pc).Entry() == reflect.ValueOf(outer).Pointer()
		stack := regexp.MustCompile(`\+?0x[0-9a-f]+\??`).ReplaceAll(debug.Stack(), nil)
		return fmt.Sprint(middle(), line, isOneFunction, string(stack))
	}
	return middle()
}

type shape interface{ Area() int }

type square struct{ side, _ int }

//go:noinline
func (s square) Area() int { return s.side * s.side }

type line struct{ length int }

//go:noinline
func (l *line) Area() int { return 0 * l.length }

//go:noinline
func (l *line) Grow(by int) int { return l.length + by }

//go:noinline
func total(things ...any) (sum int) {
	for _, thing := range things {
		sum += thing.(shape).Area()
	}
	return sum
}

func reflection() string {
	l := &line{3}
	method, _ := reflect.TypeOf(l).MethodByName("Grow")
	double := reflect.MakeFunc(reflect.TypeFor[func(int) int](), func(in []reflect.Value) []reflect.Value {
		runtime.GC()
		return []reflect.Value{reflect.ValueOf(2 * int(in[0].Int()))}
	}).Interface().(func(int) int)
	return fmt.Sprint(method.Func.Call([]reflect.Value{reflect.ValueOf(l), reflect.ValueOf(4)})[0], double(21),
		method.Func.Pointer() == reflect.ValueOf((*line).Grow).Pointer(), runtime.FuncForPC(method.Func.Pointer()).Name(), shape(square{side: 2}).Area())
}

//go:noinline
func burn(x uint64) uint64 {
	for range 5_000_000 {
		x = x*6364136223846793005 + x>>33 + 1
	}
	return x
}

func heat() int { return int(burn(1)) }

// profile reports whether samples have found a function, and its inlined caller.
func profile() bool {
	for start := time.Now(); time.Since(start) < time.Minute; {
		var packed bytes.Buffer
		if err := pprof.StartCPUProfile(&packed); err != nil {
			panic(err)
		}
		for range 5 {
			sink.Store(&node{value: heat()})
		}
		pprof.StopCPUProfile()
		reader, _ := gzip.NewReader(&packed)
		if text, _ := io.ReadAll(reader); bytes.Contains(text, []byte("main.burn")) && bytes.Contains(text, []byte("main.heat")) {
			return true
		}
	}
	return false
}

func main() {
	fmt.Println(grow(3000, nil), preempt(), rescueInLoop(4), total(square{side: 3}, &line{}), reflection())
	fmt.Println(outer(), rescue(0, nil, nil), choose(0), choose(2))
	if unseen {
		for i := range 10 {
			fmt.Println(rescue(i, []int{1}, nil), choose(i))
		}
		fmt.Println(profile())
	}
}
