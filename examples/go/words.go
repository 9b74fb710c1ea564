// Words prints the most frequent words of its arguments' files.
package main

import (
	"cmp"
	"fmt"
	"log"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

func main() {
	word, counts := regexp.MustCompile(`\pL+`), map[string]int{}
	for _, path := range os.Args[1:] {
		text, err := os.ReadFile(path)
		if err != nil {
			log.Fatal(err)
		}
		for _, found := range word.FindAllString(string(text), -1) {
			counts[strings.ToLower(found)]++
		}
	}
	words := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for _, w := range words[:min(len(words), 10)] {
		fmt.Println(counts[w], w)
	}
}
