package gotables

import "github.com/postlink/postlink/engine/internal/golang"

// findFuncBucket is runtime.findfuncbucket. It covers 4,096 bytes of code, in 16 subbuckets. To find the function of an
// address, runtime.findfunc searches ftab forwards from the element idx + subbuckets[i].
type findFuncBucket struct {
	idx        uint32
	subbuckets [subbucketCount]uint8
}

const subbucketCount, subbucketSize = 16, 256

// minFuncSize is how far apart the elements of ftab must be, so that those of one bucket can be counted in a byte.
const minFuncSize = 16

func newFindFuncTab(ftab []golang.FuncTab) (buckets []findFuncBucket) {
	start, end, i := ftab[0].EntryOff, ftab[len(ftab)-1].EntryOff, uint32(0)
	for sub := uint32(0); start+sub*subbucketSize < end; sub++ {
		for ftab[i+1].EntryOff <= start+sub*subbucketSize {
			i++
		}
		if sub%subbucketCount == 0 {
			buckets = append(buckets, findFuncBucket{idx: i})
		}
		// A search that starts too early is only slower.
		b := &buckets[len(buckets)-1]
		b.subbuckets[sub%subbucketCount] = uint8(min(i-b.idx, 255))
	}
	return buckets
}
