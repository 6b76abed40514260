package dl_test

import (
	"math"
	"runtime"
	"slices"
	"testing"

	"gradbook/dl"
)

func TestBuildErrorsNameTheLayerAndShapes(t *testing.T) {
	image := dl.Shape{3, 8, 8}
	in := dl.Input("x", image)
	for want, f := range map[string]func(){
		"dl: layer 1 (Dense) needs a flat input, got [4 6 6]; put Flatten() or GlobalAvgPool() before it": func() {
			dl.Sequential(image, dl.Conv2D(4, 3), dl.Dense(2))
		},
		"layer big (Conv2D) has a window of [9 9] with padding [0 0], which does not fit its input [3 8 8]": func() {
			dl.Sequential(image, dl.Conv2D(4, 9, dl.Name("big")))
		},
		"layer 1 (Add) needs inputs whose shapes agree, got [3 8 8] and [3 4 4]": func() {
			dl.Graph([]*dl.Node{in}, dl.Merge(dl.Add(), in, in.Then(dl.MaxPool(2))))
		},
		"layer 0 (Lambda): Add: shapes [2 3 8 8] and [5] do not broadcast": func() {
			dl.Sequential(image, dl.Lambda(func(x *dl.Tensor) *dl.Tensor { return x.Add(dl.Zeros(5)) }))
		},
		"layer 0 (Lambda) turned a batch of shape [2 3 8 8] into []": func() {
			dl.Sequential(image, dl.Lambda(func(x *dl.Tensor) *dl.Tensor { return x.Sum() }))
		},
		`layer 0 (Custom): Apply: layer "inner" needs a batch, got a scalar`: func() {
			dl.Sequential(image, dl.Custom(func(s *dl.Scope, in ...*dl.Tensor) *dl.Tensor { return s.Apply("inner", dl.Flatten(), in[0].Sum()) }))
		},
		"ArgMax: the positions along axis 1 of shape [2 4294967296] do not fit 32 bits": func() {
			dl.Sequential(dl.Shape{1 << 32}, dl.Lambda(func(x *dl.Tensor) *dl.Tensor { return x.ArgMax(1) }))
		},
		"layer 0 (Conv2D) needs an input [channels height width], got [64]": func() { dl.Sequential(dl.Shape{64}, dl.Conv2D(1, 1)) },
		"layer 0 (Conv2D) has 2 groups":                                     func() { dl.Sequential(image, dl.Conv2D(4, 3, dl.Groups(2))) },
		"layer 0 (Reshape) cannot turn [3 8 8] (192 elements) into [5 -1]":  func() { dl.Sequential(image, dl.Reshape(dl.Shape{5, -1})) },
		"a weight cannot depend on the batch or on an axis of Any length":   func() { dl.Sequential(dl.Shape{2, dl.Any}, dl.Flatten(), dl.Dense(2)) },
		"layer 1 (Standardize) must come straight after an input":           func() { dl.Sequential(image, dl.ReLU(), dl.Standardize()) },
		`two layers are called "a"`:                                         func() { dl.Sequential(image, dl.ReLU(dl.Name("a")), dl.Tanh(dl.Name("a"))) },
		`the outputs need input "x", which is not listed`:                   func() { dl.Graph([]*dl.Node{dl.Input("y", image)}, in) },
		`no layer "fc"; from the last, it has 0`:                            func() { dl.Sequential(image, dl.ReLU()).Transfer("fc") },
		"Dense does not take the option Stride":                             func() { dl.Dense(3, dl.Stride(2)) },
		"Dense: the number of units must be positive, got 0":                func() { dl.Dense(0) },
		"Conv2D: the stride must be from 1":                                 func() { dl.Conv2D(1, 3, dl.Stride(0)) },
		"Conv2D: the stride [3000 3000] passes over more than":              func() { dl.Conv2D(1, 3, dl.Stride(3000)) },
		"layer 0 (Upsample) interpolates by a factor of at most 1024":       func() { dl.Sequential(image, dl.Upsample(1<<40, dl.Bilinear())) },
		"LeakyReLU: the slope must be a finite float32, got NaN":            func() { dl.LeakyReLU(math.NaN()) },
		"Epsilon: the value must be a finite float32, got +Inf":             func() { dl.Epsilon(math.Inf(1)) },
		"is not a finite range":                                             func() { dl.Constant(1e60) },
		"Dropout: the probability":                                          func() { dl.Dropout(1) },
		"a layer is nil":                                                    func() { dl.Sequential(image, nil) },
	} {
		wantError(t, panicOf(f), want)
	}
}

func TestBuildingAllocatesNothing(t *testing.T) {
	before := dl.Memory().InUse
	net := dl.Sequential(dl.Shape{3, 640, 360}, dl.Conv2D(50, 3), dl.ReLU(), dl.MaxPool(2), dl.Conv2D(50, 3), dl.ReLU(), dl.MaxPool(2),
		dl.Flatten(), dl.Dense(500), dl.ReLU(), dl.Dense(10))
	summary := net.Summary()
	must(net.Plan(nil, dl.Training{Batch: 8}, dl.ForLimit(8*dl.GiB)))
	if net.NumParams() != 347_629_460 || !slices.Equal(summary.Layers[5].Output, dl.Shape{50, 158, 88}) {
		t.Errorf("wrong summary:\n%v", summary)
	}
	if after := dl.Memory().InUse; after > before {
		t.Errorf("%v in use, and %v before", after, before)
	}
	runtime.KeepAlive(net)
}

func TestWeightsFollowTheSeedAndTheirInitializer(t *testing.T) {
	build := func(seed uint64) *dl.Model {
		dl.Seed(seed)
		return dl.Sequential(dl.Shape{40, 5, 5}, dl.Conv2D(60, 3), dl.Conv2D(100, 3, dl.Init(dl.Xavier())))
	}
	first, second := build(1), build(1)
	dl.Randn(3) // the key was drawn when the model was built
	must(second.Predict(t.Context(), dl.Zeros(1, 40, 5, 5)))
	if !sameWeights(weightsOf(first), weightsOf(second)) || sameWeights(weightsOf(first), weightsOf(build(2))) {
		t.Error("the weights do not follow the seed")
	}
	for name, want := range map[string]float64{"0.weight": 2.0 / (40 * 9), "1.weight": 2.0 / (60*9 + 100*9)} {
		if got := must(first.Weight(name)).Square().Mean().Item(); math.Abs(got/want-1) > 0.03 {
			t.Errorf("%s has variance %v, want %v", name, got, want)
		}
	}
}

func TestFreeAxes(t *testing.T) {
	net := dl.Sequential(dl.Shape{2, dl.Any}, dl.Conv1D(3, 101), dl.MaxPool(2))
	if got := net.Summary().Layers[1].Output; !slices.Equal(got, dl.Shape{3, dl.Any}) {
		t.Errorf("the output is %v", got)
	}
	for _, length := range []int{102, 205} {
		if got := must(net.Predict(t.Context(), dl.Zeros(2, 2, length))).Shape(); !slices.Equal(got, dl.Shape{2, 3, (length - 100) / 2}) {
			t.Errorf("length %d gives %v", length, got)
		}
	}
	wantError(t, errorOf(net.Predict(t.Context(), dl.Zeros(1, 2, 50))), "layer 0 (Conv1D)", "[2 50]")
	wantError(t, errorOf(net.Predict(t.Context(), dl.Zeros(1, 3, 200))), "layer 0 (Conv1D)", "[2 Any]", "[3 200]")
	wantError(t, errorOf(net.Predict(t.Context(), dl.Zeros(2, 200))), "Unsqueeze(0)")
}

func TestPaddingChangesNoResult(t *testing.T) {
	masked := dl.Custom(func(s *dl.Scope, in ...*dl.Tensor) *dl.Tensor {
		return in[0].AddScalar(1).Mul(s.Mask(in[0]).Unsqueeze(2)).Sum(1)
	})
	for name, layers := range map[string][]dl.Layer{
		"recurrent":     {dl.Dense(3), dl.LayerNorm(), dl.LSTM(4, dl.AllSteps()), dl.GRU(3)},
		"mean":          {dl.Sigmoid(), dl.MeanOverSteps()},
		"convolutional": {dl.Transpose(), dl.Conv1D(3, 2, dl.Pad(1)), dl.MaxPool(3, dl.Stride(2), dl.Pad(1)), dl.Upsample(2), dl.GlobalMaxPool()},
		"custom":        {masked},
	} {
		net := dl.Sequential(dl.Shape{dl.Any, 2}, layers...)
		sequences := []*dl.Tensor{dl.Randn(4, 2), dl.Randn(9, 2), dl.Randn(1, 2)}
		together := must(net.Predict(t.Context(), dl.Padded(sequences...)))
		for i, sequence := range sequences {
			wantMatch(t, name, together.Slice(0, i, i+1).Float32s(), must(net.Predict(t.Context(), sequence.Unsqueeze(0))).Float32s())
		}
	}
}

// As in PyTorch, each use moves the running statistics on.
func TestABatchNormThatIsUsedTwice(t *testing.T) {
	net := dl.Sequential(dl.Shape{1}, dl.Custom(func(s *dl.Scope, in ...*dl.Tensor) *dl.Tensor {
		return s.Apply("norm", dl.BatchNorm(), in[0]).Add(s.Apply("norm", dl.BatchNorm(), in[0].MulScalar(10)))
	}))
	must(stillLoss(t, net, dl.MSE(), dl.FromSlice([]float32{1, 3}, 2, 1), dl.Zeros(2, 1)))
	wantMatch(t, "mean", weightsOf(net)["0.norm.running_mean"], []float32{0.9*0.1*2 + 0.1*20})
	wantMatch(t, "variance", weightsOf(net)["0.norm.running_var"], []float32{0.9*(0.9+0.1*2) + 0.1*200})
}

func TestEmbeddingRefusesAnUnknownIndex(t *testing.T) {
	net := dl.Sequential(dl.Shape{2}, dl.Embedding(5, 3))
	wantError(t, errorOf(net.Predict(t.Context(), dl.FromInts([]int{0, 4, 5, 1}, 2, 2))), "sample 1", "index 5", "5 rows")
}

func TestTransferSharesUntilWritten(t *testing.T) {
	data, cfg := blobs(40, 3, 6), dl.Training{Epochs: 2, Batch: 8, Quiet: true}
	base := noisyNet()
	must(base.Fit(t.Context(), data, cfg))
	original, before := weightsOf(base), dl.Memory().InUse
	tuned := base.Transfer("2", dl.Dense(3))
	if after := dl.Memory().InUse; after > before || tuned.Summary().Trainable != 30 {
		t.Errorf("Transfer took %v, and has\n%v", after-before, tuned)
	}
	must(tuned.Fit(t.Context(), data, cfg))
	for _, name := range []string{"0.weight", "1.weight", "1.running_mean", "1.running_var"} {
		if !slices.Equal(weightsOf(tuned)[name], original[name]) {
			t.Errorf("frozen %s changed", name)
		}
	}
	other := base.Transfer("2", dl.Dense(3))
	check(t, tuned.Unfreeze("0"))
	must(tuned.Fit(t.Context(), data, cfg))
	if slices.Equal(weightsOf(tuned)["0.weight"], original["0.weight"]) || !sameWeights(weightsOf(base), original) {
		t.Error("training the thawed copy must change it, and it alone")
	}
	must(base.Fit(t.Context(), data, cfg))
	base.Free()
	if !slices.Equal(weightsOf(other)["0.weight"], original["0.weight"]) {
		t.Error("training and freeing the original changed its copy")
	}
	wantError(t, errorOf(base.Predict(t.Context(), dl.Zeros(1, 6))), "freed")
	wantError(t, errorOf(base.Fit(t.Context(), data, cfg)), "freed")
}

func TestFreezingByName(t *testing.T) {
	net := dl.Sequential(dl.Shape{1}, dl.Dense(1, dl.Name("block1.a")), dl.Dense(2, dl.Name("block1_b")), dl.Dense(3, dl.Name("block10")))
	check(t, net.Freeze("block1"))
	if got := net.Summary().Trainable; got != 9 {
		t.Errorf("%d weights train, want the last layer's 9", got)
	}
	wantError(t, net.Unfreeze("block2"), `no layer "block2"`)
	check(t, net.Freeze())
	wantError(t, errorOf(net.Fit(t.Context(), blobs(4, 1, 1), dl.Training{})), "nothing to train")
}

func TestPredictSeesNewWeights(t *testing.T) {
	net, x := dl.Sequential(dl.Shape{16, 6, 6}, dl.Conv2D(16, 3), dl.BatchNorm()), dl.Randn(1, 16, 6, 6)
	before := must(net.Predict(t.Context(), x))
	check(t, net.SetWeight("0.weight", must(net.Weight("0.weight")).MulScalar(2)))
	wantMatch(t, "output", must(net.Predict(t.Context(), x)).Float32s(), before.MulScalar(2).Float32s())
	wantError(t, net.SetWeight("0.bias", dl.Zeros(3)), "[16]", "[3]")
}

func TestStandardizeLearnsFromTheFirstFit(t *testing.T) {
	data := blobs(4, 2, 3)
	data.values[0] = []float32{1e6 + 1, 5, -1, 1e6 + 3, 5, -1, 1e6 + 1, 5, 7, 1e6 + 3, 5, 7}
	net := dl.Sequential(dl.Shape{3}, dl.Standardize(), dl.Dense(2))
	for _, d := range []dl.Dataset{data, blobs(9, 2, 3)} {
		must(net.Fit(t.Context(), d, dl.Training{Batch: 3, Quiet: true}))
		got := must(net.Transfer("0").Predict(t.Context(), data.tensors(0, 2)[0]))
		wantMatch(t, "standardized", got.Float32s(), []float32{-1, 0, -1, 1, 0, -1})
	}
}
