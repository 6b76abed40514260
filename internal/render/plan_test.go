package render

import (
	"strings"
	"testing"
	"time"

	"gradbook/dl"
)

func TestARungsCostIsAnEstimateOrABound(t *testing.T) {
	rungs := []dl.Rung{{Name: "dear", Cost: time.Second / 4}, {Name: "cheap", Cost: time.Microsecond}}
	markup := rungTable(&dl.Plan{Step: time.Second, Rungs: rungs}).html()
	if !strings.Contains(markup, ">about 25.0%<") || !strings.Contains(markup, ">&lt;0.1%<") {
		t.Errorf("the table is\n%s", markup)
	}
}
