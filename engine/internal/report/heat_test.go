package report

import (
	"reflect"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

func TestAUseIsSharedAmongItsCells(t *testing.T) {
	got := heatCells([]use[vaddr.In]{{60, 8, 10}, {64, 1, 1}, {128, 4, 0}, {192, 2, 3}}, 64)
	if want := []HeatCell{{0, 40}, {64, 41}, {128, 0}, {192, 6}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAddressesCountFromTheBase(t *testing.T) {
	render := func(format Format, base uint64) string {
		var text strings.Builder
		if err := format(&Report{Base: base, Heat: newHeatMap([]use[vaddr.In]{{0x1040, 1, 7}}, nil)}, &text); err != nil {
			t.Fatal(err)
		}
		return text.String()
	}
	if page := render((*Report).writePage, 0x7f0000000000); !strings.Contains(page, `title="0x7f0000001040: 7"`) {
		t.Errorf("the page lacks the virtual address:\n%s", page)
	}
	if high := render((*Report).writeJSON, 1<<32); !strings.Contains(high, `"base": 4294967296`) || !strings.Contains(high, `"addr": 4160`) {
		t.Errorf("the base or the address is wrong:\n%s", high)
	}
	if low := render((*Report).writeJSON, 0); strings.Contains(low, `"base"`) {
		t.Errorf("a base of 0 is written:\n%s", low)
	}
}
