// This has a method on a type of each size, and each way to refer to a function from data.
package main

type (
	anArray  [2]int
	aChan    chan int
	aFunc    func(int)
	aMap     map[int]int
	aNumber  int
	aSlice   []int
	aStruct  struct{ a, b int }
	aPointer struct{}
)

func (anArray) size() int   { return 1 }
func (aChan) size() int     { return 2 }
func (aFunc) size() int     { return 3 }
func (aMap) size() int      { return 4 }
func (aNumber) size() int   { return 5 }
func (aSlice) size() int    { return 6 }
func (aStruct) size() int   { return 7 }
func (*aPointer) size() int { return 8 }

type sized interface{ size() int }

func valued() {}

var (
	boxed       = []any{anArray{}, aChan(nil), aFunc(nil), aMap{}, aNumber(0), aSlice{}, aStruct{}}
	known sized = &aPointer{}
	value       = valued
)

func main() {
	value()
	for _, v := range boxed {
		println(v.(sized).size(), known.size())
	}
}
