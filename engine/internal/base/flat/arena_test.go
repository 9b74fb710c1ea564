package flat

import (
	"slices"
	"testing"
)

func TestArenaSlicesShareNothing(t *testing.T) {
	var arena Arena[int]
	var lists [][]int
	// The sizes cross the ends of many blocks, and some get memory of their own.
	size := func(i int) int { return 1 + i*i%700 }
	for i := range 2000 {
		list := arena.Make(size(i))
		if len(list) != size(i) || cap(list) != size(i) || slices.Max(list) != 0 {
			t.Fatalf("slice %d has a length of %d and room for %d, want %d zeros", i, len(list), cap(list), size(i))
		}
		copy(list, slices.Repeat([]int{i + 1}, len(list)))
		lists = append(lists, list, arena.Clone(list))
	}
	for n, list := range lists {
		if i := n / 2; !slices.Equal(list, slices.Repeat([]int{i + 1}, size(i))) {
			t.Fatalf("slice %d or its clone was overwritten", i)
		}
	}
}

func TestExtendClearsReusedMemory(t *testing.T) {
	list := []int{1, 2}[:1]
	if added := Extend(&list); added != &list[1] || !slices.Equal(list, []int{1, 0}) {
		t.Errorf("the list is %v", list)
	}
}
