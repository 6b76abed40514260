package dl_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"gradbook/dl"
)

func TestTensorOps(t *testing.T) {
	a := dl.FromSlice([]float32{1, 2, 3, 4, 5, 6}, 2, 3)
	row, column := dl.FromSlice([]float32{10, 2, 30}), dl.FromSlice([]float32{1, 2}, 2, 1)
	cube := dl.Concat(0, a, a.AddScalar(6)).Reshape(2, 2, 3)
	for name, c := range map[string]struct {
		got    *dl.Tensor
		shape  dl.Shape
		values []float32
	}{
		"add a row":          {a.Add(row), dl.Shape{2, 3}, []float32{11, 4, 33, 14, 7, 36}},
		"outer difference":   {column.Sub(row), dl.Shape{2, 3}, []float32{-9, -1, -29, -8, 0, -28}},
		"times a scalar":     {a.Mul(dl.Full(2)), dl.Shape{2, 3}, []float32{2, 4, 6, 8, 10, 12}},
		"over a column":      {a.Div(column), dl.Shape{2, 3}, []float32{1, 2, 3, 2, 2.5, 3}},
		"maximum":            {a.Maximum(row), dl.Shape{2, 3}, []float32{10, 2, 30, 10, 5, 30}},
		"minimum":            {a.Minimum(row), dl.Shape{2, 3}, []float32{1, 2, 3, 4, 2, 6}},
		"greater or equal":   {a.Greater(row).Add(a.Equal(row)), dl.Shape{2, 3}, []float32{0, 1, 0, 0, 1, 0}},
		"clamp":              {a.Clamp(2, 4).Neg().Abs(), dl.Shape{2, 3}, []float32{2, 2, 3, 4, 4, 4}},
		"powers":             {a.Pow(4).Sqrt().Sub(a.Square()).AddScalar(1), dl.Shape{2, 3}, []float32{1, 1, 1, 1, 1, 1}},
		"sum of all":         {a.Sum(), dl.Shape{}, []float32{21}},
		"sum of a scalar":    {a.Sum().Sum(), dl.Shape{}, []float32{21}},
		"sum of apart axes":  {cube.Sum(0, 2), dl.Shape{2}, []float32{30, 48}},
		"mean of the last":   {a.Mean(-1), dl.Shape{2}, []float32{2, 5}},
		"max and min":        {a.Max(0).Sub(a.Min(0)), dl.Shape{3}, []float32{3, 3, 3}},
		"arg-max":            {a.Sub(row).ArgMax(1), dl.Shape{2}, []float32{1, 1}},
		"one-hot":            {dl.FromInts([]int{2, 0}).OneHot(3), dl.Shape{2, 3}, []float32{0, 0, 1, 1, 0, 0}},
		"integers in sums":   {dl.FromInts([]int{2, -5}).Mean(), dl.Shape{}, []float32{-1.5}},
		"matrix product":     {a.MatMul(a.Transpose()), dl.Shape{2, 2}, []float32{14, 32, 32, 77}},
		"matrix by vector":   {a.MatMul(row), dl.Shape{2}, []float32{104, 230}},
		"vector by stack":    {column.Reshape(2).MatMul(cube), dl.Shape{2, 3}, []float32{9, 12, 15, 27, 30, 33}},
		"matrix by stack":    {a.MatMul(cube.Transpose()), dl.Shape{2, 2, 2}, []float32{14, 32, 32, 77, 50, 68, 122, 167}},
		"dot product":        {row.MatMul(row), dl.Shape{}, []float32{1004}},
		"transpose":          {cube.Transpose(2, 0, 1).Slice(0, 1, 2), dl.Shape{1, 2, 2}, []float32{2, 5, 8, 11}},
		"reshape":            {a.Reshape(-1, 2).Unsqueeze(-1), dl.Shape{3, 2, 1}, []float32{1, 2, 3, 4, 5, 6}},
		"concat":             {dl.Concat(-1, column, a), dl.Shape{2, 4}, []float32{1, 1, 2, 3, 2, 4, 5, 6}},
		"softmax down":       {a.Log().Softmax(0).Slice(1, 0, 1), dl.Shape{2, 1}, []float32{0.2, 0.8}},
		"no overflow":        {dl.FromSlice([]float32{1000, 0}).LogSoftmax(0), dl.Shape{2}, []float32{0, -1000}},
		"padded to the most": {dl.Padded(row, row.Slice(0, 0, 1)), dl.Shape{2, 3}, []float32{10, 2, 30, 10, 0, 0}},
	} {
		if !slices.Equal(c.got.Shape(), c.shape) {
			t.Errorf("%s has shape %v, want %v", name, c.got.Shape(), c.shape)
		}
		wantMatch(t, name, c.got.Float32s(), c.values)
	}
}

func TestTensorMisuse(t *testing.T) {
	a, freed := dl.Zeros(2, 3), dl.Zeros(4)
	freed.Free()
	freed.Free()
	for want, f := range map[string]func(){
		"Add: shapes [2 3] and [4] do not broadcast":        func() { a.Add(dl.Zeros(4)) },
		"MatMul: cannot multiply shapes [2 3] and [2 3]":    func() { a.MatMul(a) },
		"Reshape: cannot turn shape [2 3] (6 elements)":     func() { a.Reshape(4, -1) },
		"Sum: shape [2 3] has no axis 2":                    func() { a.Sum(2) },
		"Mean: axes [1 -1] name axis 1":                     func() { a.Mean(1, -1) },
		"Slice: range 1:4 is empty or outside axis 1":       func() { a.Slice(1, 1, 4) },
		"Transpose: [1] is not an order":                    func() { a.Transpose(1) },
		"must agree in all but axis 0":                      func() { dl.Concat(0, a, dl.Zeros(2, 2)) },
		"FromSlice: shape [2 2] needs 4 values, got 3":      func() { dl.FromSlice(make([]float32, 3), 2, 2) },
		"axis of length -3":                                 func() { dl.Zeros(2, -3) },
		"Exp: the tensor of shape [4] has been freed":       func() { freed.Exp() },
		"Float32s: the tensor of shape [4] has been freed":  func() { freed.Float32s() },
		"Grad: the function is nil":                         func() { dl.Grad(nil, a) },
		"Mul: the tensor is nil":                            func() { a.Mul(nil) },
		"Item needs a tensor of one element":                func() { a.Item() },
		"has a shape but no values yet":                     func() { dl.Grad(func(x ...*dl.Tensor) *dl.Tensor { return dl.Full(x[0].Sum().Item()) }, a) },
		"the function must give one number, got shape [2 3": func() { dl.Grad(func(x ...*dl.Tensor) *dl.Tensor { return x[0] }, a) },
	} {
		wantError(t, panicOf(f), "dl: ", want)
	}
	for _, shape := range [][]int{{1e6, 1e6}, {1 << 40, 1 << 40}, {math.MaxInt, 3}} {
		if _, ok := errors.AsType[*dl.OutOfMemoryError](panicOf(func() { dl.Zeros(shape...) })); !ok {
			t.Errorf("shape %v was not refused for lack of memory", shape)
		}
	}
}

func TestTensorsOwnTheirValues(t *testing.T) {
	values := []float32{1, 2, 3, 4}
	a := dl.FromSlice(values)
	view := a.Reshape(2, 2)
	values[0], a.Float32s()[1], a.Shape()[0] = 9, 9, 9
	a.Free()
	wantMatch(t, "a view of a freed tensor", view.Float32s(), []float32{1, 2, 3, 4})
}

func TestRandomTensorsFollowTheSeed(t *testing.T) {
	draw := func(seed uint64) *dl.Tensor {
		dl.Seed(seed)
		return dl.Randn(20000)
	}
	x := draw(5)
	if !slices.Equal(x.Float32s(), draw(5).Float32s()) || slices.Equal(x.Float32s(), draw(6).Float32s()) {
		t.Error("Randn does not follow the seed")
	}
	if mean, variance := x.Mean().Item(), x.Square().Mean().Item(); math.Abs(mean) > 0.03 || math.Abs(variance-1) > 0.04 {
		t.Errorf("Randn has mean %v and variance %v", mean, variance)
	}
	if u := dl.Rand(20000); u.Min().Item() < 0 || u.Max().Item() >= 1 || math.Abs(u.Mean().Item()-0.5) > 0.01 {
		t.Errorf("Rand is not uniform in [0, 1): mean %v", u.Mean())
	}
}

func TestGrad(t *testing.T) {
	x, w, unused := dl.FromSlice([]float32{1, 2, 3}), dl.FromSlice([]float32{4, 5, 6}), dl.Ones(2)
	value, gradients := dl.Grad(func(in ...*dl.Tensor) *dl.Tensor { return in[0].Square().Mul(in[1]).Add(x).Sum() }, x, w, unused)
	wantMatch(t, "value", value.Float32s(), []float32{84})
	wantMatch(t, "dx", gradients[0].Float32s(), []float32{8, 20, 36})
	wantMatch(t, "dw", gradients[1].Float32s(), []float32{1, 4, 9})
	wantMatch(t, "unused", gradients[2].Float32s(), []float32{0, 0})
}

// The square root's gradient at 0 is infinite. As in PyTorch, none of it reaches an element that was cut off.
func TestGradOfWhatIsCutOff(t *testing.T) {
	for name, floor := range map[string]func(*dl.Tensor) *dl.Tensor{
		"Clamp":   func(x *dl.Tensor) *dl.Tensor { return x.Clamp(0, 9) },
		"Maximum": func(x *dl.Tensor) *dl.Tensor { return x.Maximum(dl.Zeros()) },
		"Minimum": func(x *dl.Tensor) *dl.Tensor { return dl.Zeros().Minimum(x.Neg()).Neg() },
		"ReLU":    (*dl.Tensor).ReLU,
	} {
		_, gradients := dl.Grad(func(x ...*dl.Tensor) *dl.Tensor { return floor(x[0]).Sqrt().Sum() }, dl.FromSlice([]float32{-1, 4}))
		wantMatch(t, name, gradients[0].Float32s(), []float32{0, 0.25})
	}
}

func TestTensorText(t *testing.T) {
	if got, want := dl.FromSlice([]float32{1, -2.5, 30, 4}, 2, 2).String(), "Tensor float32 [2 2]\n[[   1 -2.5]\n [  30    4]]"; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if text := dl.Zeros(50, 60, 70).String(); len(text) > 600 || !strings.Contains(text, "...") {
		t.Errorf("a large tensor is not cut short:\n%s", text)
	}
}
