package main

import "os"

type shape interface{ area() int }

type square int

//go:noinline
func (s *square) area() int { return int(*s * *s) }

func inlined(n int) int { return len(os.Args[n]) }

//go:noinline
func rescue(n int) (size int) {
	defer func() { _ = recover() }()
	return inlined(n)
}

//go:noinline
func choose(n int) int {
	switch n {
	case 1:
		return rescue(3)
	case 2:
		return 5
	case 3:
		return 77
	case 4:
		return rescue(0)
	case 5:
		return 9
	case 6:
		return 12
	case 7:
		return 1
	case 8:
		return 40
	}
	return 0
}

var (
	chosen       = choose
	thing  shape = new(square)
	boxed  any   = new(square)
)

func main() { println(chosen(len(os.Args)), thing.area(), boxed.(shape).area()) }
