package datasets

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"gradbook/dl"
)

// all returns every input and target of a dataset, one after another.
func all(t *testing.T, d dl.Dataset) (inputs, targets []float32) {
	t.Helper()
	x, y, err := Tensors(t.Context(), d)
	if err != nil {
		t.Fatal(err)
	}
	if y != nil {
		targets = y.Float32s()
	}
	return x.Float32s(), targets
}

func equal[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %q in it", err, part)
		}
	}
}

func count(n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	return values
}

// own is a user's dataset, whose input is the sample's number.
type own struct {
	labels []int
	fail   func(i int) error
}

func (d own) Len() int { return len(d.labels) }

func (d own) Spec() dl.Spec {
	return dl.Spec{
		Inputs:  []dl.Field{{Shape: dl.Shape{1}}},
		Targets: []dl.Field{{DType: dl.Int32}},
		Classes: []string{"a", "b", "c", "d"},
	}
}

func (d own) Read(_ context.Context, i int, into *dl.Sample) error {
	into.Inputs[0].Floats[0], into.Targets[0].Ints[0] = float32(i), int32(d.labels[i])
	if d.fail != nil {
		return d.fail(i)
	}
	return nil
}

func TestDigits(t *testing.T) {
	d := Digits()
	// As scikit-learn's load_digits gives them.
	equal(t, "counts", d.Counts(), []int{178, 182, 177, 183, 181, 182, 181, 179, 174, 180})
	x, y := all(t, d)
	equal(t, "first row", x[:8], []float32{0, 0, 5. / 16, 13. / 16, 9. / 16, 1. / 16, 0, 0})
	equal(t, "last labels", y[1794:], []float32{8, 9, 8})
	var sum float64
	for _, v := range x {
		sum += 16 * float64(v)
	}
	if sum != 561718 || slices.Max(x) != 1 {
		t.Errorf("the pixels add up to %v, and reach %v", sum, slices.Max(x))
	}
	if want := "1797 samples of [1 8 8] in 10 classes: 0 (178), 1 (182)"; !strings.HasPrefix(d.String(), want) {
		t.Errorf("got %q", d)
	}
}

func TestFromTensors(t *testing.T) {
	x, y := dl.FromSlice(count(12), 3, 2, 2), dl.FromSlice([]float32{2, 0, 2})
	d := FromTensors(x, y)
	x.Free()
	y.Free()
	inputs, targets := all(t, d)
	equal(t, "inputs", inputs, count(12))
	equal(t, "targets", targets, []float32{2, 0, 2})
	equal(t, "counts", d.Counts(), []int{1, 0, 2})

	for _, y := range []*dl.Tensor{nil, dl.FromSlice([]float32{0.5}), dl.FromInts([]int{-1}), dl.Zeros(1, 1), dl.Full(math.NaN(), 1)} {
		if d := FromTensors(dl.Zeros(1, 2), y); d.Classes() != nil || d.Label(0) != -1 {
			t.Errorf("%v was taken for classes", y)
		}
	}
	big := []int{1<<24 + 1, 7}
	ints, _, err := Tensors(t.Context(), FromTensors(dl.FromInts(big), nil))
	equal(t, "integers", must(ints, err).Ints(), big)
}

func TestOneHotTargetsAreClasses(t *testing.T) {
	scores, labels := dl.FromSlice([]float32{3, 2, 1, 1, 3, 2, 3, 2, 1, 1, 2, 3}, 4, 3), dl.FromInts([]int{0, 1, 2, 2})
	net, oneHot := dl.Sequential(dl.Shape{3}, dl.Flatten()), FromTensors(scores, labels.OneHot(3))
	equal(t, "counts", oneHot.Counts(), []int{1, 1, 2})
	got, want := must(net.Evaluate(t.Context(), oneHot)), must(net.Evaluate(t.Context(), FromTensors(scores, labels)))
	if got.Accuracy != 0.75 || got.Loss != want.Loss {
		t.Errorf("got\n%v\nwant\n%v", got, want)
	}
	if e := must(dl.Sequential(dl.Shape{3}, dl.Softmax()).Evaluate(t.Context(), oneHot)); !(e.MSE > 0) {
		t.Errorf("probabilities are scored as\n%v", e)
	}
	for _, last := range [][]float32{{0, 0}, {1, 1}, {0, 2}, {0.5, 0.5}} {
		if classes := FromTensors(dl.Zeros(2, 1), dl.FromSlice(append([]float32{1, 0}, last...), 2, 2)).Classes(); classes != nil {
			t.Errorf("the row %v gives classes %v", last, classes)
		}
	}
}

func TestSequencesGiveWhatEachGivesAlone(t *testing.T) {
	sequences := []*dl.Tensor{dl.Randn(2, 3), dl.Randn(5, 3), dl.Randn(1, 3)}
	labels := dl.FromInts([]int{0, 1, 0})
	net := dl.Sequential(dl.Shape{dl.Any, 3}, dl.GRU(4), dl.Dense(2))
	var want []float32
	for _, s := range sequences {
		want = append(want, must(net.Predict(t.Context(), s.Reshape(1, -1, 3))).Float32s()...)
	}
	for name, d := range map[string]*Set{
		"FromSequences": FromSequences(sequences, labels),
		"Padded":        FromTensors(dl.Padded(sequences...), labels),
	} {
		x, _, err := Tensors(t.Context(), d)
		near(t, name, must(net.Predict(t.Context(), must(x, err))).Float32s(), want, 1e-5)
	}
}

func near(t *testing.T, what string, got, want []float32, tolerance float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) <= tolerance }) {
		t.Errorf("%s: got %v, want %v", what, got[:min(len(got), 24)], want[:min(len(want), 24)])
	}
}

func TestStorageIsCountedAndCollected(t *testing.T) {
	const size = 1 * dl.MiB
	defer func() { _ = dl.SetMemoryLimit(0) }()
	if err := dl.SetMemoryLimit(3*size + size/2); err != nil {
		t.Fatal(err)
	}
	long := dl.Zeros(int(size / 4))
	var sets []*Set
	for range 10 { // only the collector makes room for each
		sets = []*Set{FromSequences([]*dl.Tensor{long}, nil)}
	}
	sets = append(sets, FromSequences([]*dl.Tensor{long}, nil), FromTensors(long, nil))
	_, _, err := Tensors(t.Context(), sets[0])
	for _, err := range []error{err, panicOf(func() { FromSequences([]*dl.Tensor{long}, nil) })} {
		if _, ok := errors.AsType[*dl.OutOfMemoryError](err); !ok {
			t.Errorf("got %v, want an OutOfMemoryError", err)
		}
	}
	runtime.KeepAlive(sets)
}

func panicOf(f func()) (err error) {
	defer func() { err, _ = recover().(error) }()
	f()
	return nil
}

func TestMisuse(t *testing.T) {
	freed, series := dl.Zeros(2), FromTensors(dl.Zeros(4, 1), nil)
	freed.Free()
	shuffled, _ := Split(series, 1)
	for want, f := range map[string]func(){
		"3 inputs, but the targets [2]": func() { FromTensors(dl.Zeros(3, 1), dl.Zeros(2)) },
		"input tensor is nil":           func() { FromTensors(nil, nil) },
		"needs a first axis":            func() { FromTensors(dl.Zeros(), nil) },
		"has been freed":                func() { FromTensors(freed, nil) },
		"sequence 1 is float32 [2 4]":   func() { FromSequences([]*dl.Tensor{dl.Zeros(2, 3), dl.Zeros(2, 4)}, nil) },
		"from 0 to 1, such as 0.8":      func() { Split(series, 80) },
		"dataset is nil":                func() { Split((*Set)(nil), 0.5) },
		"does not take the option Flip": func() { Split(series, 0.5, Flip()) },
		"needs a dataset with classes":  func() { Split(series, 0.5, Balanced()) },
		"sample 1 has the label 4":      func() { Split(own{labels: []int{0, 4}}, 0.5) },
		"k must be from 2":              func() { KFold(series, 5) },
		"does not fit a series of 4":    func() { Windows(series, 4) },
		"have been shuffled":            func() { Windows(shuffled, 2) },
	} {
		wantError(t, panicOf(f), want)
	}
	wantError(t, series.Read(t.Context(), 4, nil), "no sample 4")
	wantError(t, series.Read(t.Context(), 0, &dl.Sample{}), "a buffer")
}

func TestTensorsReportsTheFirstFailure(t *testing.T) {
	d := own{labels: make([]int, 100), fail: func(i int) error {
		if i > 40 {
			panic(fmt.Sprint("trouble at ", i))
		}
		return nil
	}}
	_, _, err := Tensors(t.Context(), d)
	wantError(t, err, "trouble at 41")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := Tensors(ctx, d); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWindows(t *testing.T) {
	x := dl.FromSlice(count(5), 5, 1)
	numbers, classes := FromTensors(x, dl.FromSlice([]float32{10, 11, 12, 13, 14}, 5, 1)), FromTensors(x, dl.FromInts([]int{0, 0, 1, 0, 2}))
	for name, c := range map[string]struct {
		set             *Set
		shape           dl.Shape
		inputs, targets []float32
	}{
		"forecast":   {Windows(numbers, 3), dl.Shape{3, 2}, []float32{0, 10, 1, 11, 2, 12, 1, 11, 2, 12, 3, 13}, []float32{13, 14}},
		"far ahead":  {Windows(numbers, 1, Ahead(4)), dl.Shape{1, 2}, []float32{0, 10}, []float32{14}},
		"same row":   {Windows(numbers, 2, Ahead(0), Step(2)), dl.Shape{2, 1}, []float32{0, 1, 2, 3}, []float32{11, 13}},
		"classes":    {Windows(classes, 2, Step(2)), dl.Shape{2, 1}, []float32{0, 1, 2, 3}, []float32{1, 2}},
		"no targets": {Windows(FromTensors(x, nil), 4), dl.Shape{4, 1}, []float32{0, 1, 2, 3}, []float32{4}},
		"tokens":     {Windows(FromTensors(dl.FromInts([]int{5, 6, 7}), nil), 2), dl.Shape{2}, []float32{5, 6}, []float32{7}},
	} {
		inputs, targets := all(t, c.set)
		equal(t, name, c.set.Spec().Inputs[0].Shape, c.shape)
		equal(t, name, inputs, c.inputs)
		equal(t, name, targets, c.targets)
	}
}
