package engine

import (
	"encoding/json"
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"

	"github.com/postlink/postlink/engine/internal/report"
)

// A field that only one of the two has, or that is not copied, shows in the JSON.
func TestThePublicReportHasAllOfTheInternalOne(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 20 {
		value, _ := quick.Value(reflect.TypeFor[report.Report](), random)
		internal := value.Interface().(report.Report)
		want, err := json.Marshal(internal)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := json.Marshal(publicReport(&internal)); err != nil || string(got) != string(want) {
			t.Fatalf("got %s, %v\nwant %s", got, err, want)
		}
	}
}
