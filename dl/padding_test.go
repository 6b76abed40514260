package dl_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"gradbook/dl"
)

// normedTagger scores each step of a sequence by that step and the batch's statistics alone.
func normedTagger() *dl.Model {
	dl.Seed(4)
	return dl.Sequential(dl.Shape{dl.Any, 3}, dl.Dense(5), dl.Tanh(), dl.Transpose(), dl.BatchNorm(), dl.GELU(), dl.Conv1D(4, 1))
}

// To such a model, a padded batch is the same as all its real steps in one sequence.
func TestBatchNormPassesOverPadding(t *testing.T) {
	const longest = 40
	memBook(t)
	dl.GuardBuffers(t)
	padded := blobs(9, 4, longest, 3)
	padded.spec.Inputs[0].Padded, padded.spec.Targets[0].Shape, padded.values[1] = true, dl.Shape{longest}, nil
	joined := blobs(1, 4, 1, 4)
	joined.values = [][]float32{nil, nil}
	for i := range padded.n {
		length := 1 + i*i*7%longest
		padded.lengths, padded.values[1] = append(padded.lengths, float32(length)), append(padded.values[1], slices.Repeat([]float32{float32(i % 4)}, longest)...)
		joined.values[0] = append(joined.values[0], padded.row(0, i)[:3*length]...)
		joined.values[1] = append(joined.values[1], slices.Repeat([]float32{float32(i % 4)}, length)...)
	}
	steps := len(joined.values[1])
	joined.spec.Inputs[0].Shape, joined.spec.Targets[0].Shape = dl.Shape{steps, 3}, dl.Shape{steps}

	cfg, plain := dl.Training{Epochs: 4, Optimizer: dl.Nesterov(0.1, 0.9), Quiet: true}, normedTagger()
	losses, want := must(plain.Fit(t.Context(), joined, cfg)).Loss, weightsOf(plain)
	for _, tight := range []bool{false, true} {
		net := normedTagger()
		if tight {
			memLimit(t, must(net.Plan(padded, cfg)).Least)
		}
		wantLosses(t, must(net.Fit(t.Context(), padded, cfg)).Loss, losses)
		memLimit(t, 0)
		for name, got := range weightsOf(net) {
			wantMatch(t, name, got, want[name])
		}
	}
}

// wantSameAsAlone compares a padded batch with each of its sequences alone, for a model that gives one vector for each.
func wantSameAsAlone(t *testing.T, name string, net *dl.Model) {
	t.Helper()
	sequences := []*dl.Tensor{dl.Randn(4, 2), dl.Randn(6, 2), dl.Randn(1, 2)}
	together := must(net.Predict(t.Context(), dl.Padded(sequences...)))
	for i, sequence := range sequences {
		alone := must(net.Predict(t.Context(), sequence.Unsqueeze(0))).Float32s()
		wantMatch(t, name, together.Slice(0, i, i+1).Float32s(), alone)
		wantMatch(t, name+", as a batch of its own", must(net.Predict(t.Context(), dl.Padded(sequence))).Float32s(), alone)
	}
}

func TestSoftmaxGivesPaddingNoShare(t *testing.T) {
	wantSameAsAlone(t, "steps first", dl.Sequential(dl.Shape{dl.Any, 2}, dl.Softmax(dl.Axis(0)), dl.MeanOverSteps()))
	wantSameAsAlone(t, "steps last", dl.Sequential(dl.Shape{dl.Any, 2}, dl.Transpose(), dl.Softmax(), dl.GlobalMaxPool()))
}

func TestTensorOpsKeepThePadding(t *testing.T) {
	dl.Seed(1)
	square := dl.Randn(2, 2)
	for name, op := range map[string]func(x *dl.Tensor) *dl.Tensor{
		"element-wise":  func(x *dl.Tensor) *dl.Tensor { return dl.Ones(2).Add(x).Exp().Softmax(-1) },
		"transposes":    func(x *dl.Tensor) *dl.Tensor { return x.Transpose().Cos().Transpose(0, 2, 1) },
		"reductions":    func(x *dl.Tensor) *dl.Tensor { return x.Cos().Unsqueeze(1).Sum(1, 3).Unsqueeze(-1) },
		"cut and join":  func(x *dl.Tensor) *dl.Tensor { return dl.Concat(2, x.Slice(2, 1, 2), x).Cos() },
		"left product":  func(x *dl.Tensor) *dl.Tensor { return x.MatMul(square).Cos() },
		"right product": func(x *dl.Tensor) *dl.Tensor { return square.MatMul(x.Transpose()).Cos().Transpose() },
		"reshapes": func(x *dl.Tensor) *dl.Tensor {
			return x.Cos().Reshape(x.Shape()[0], -1, 2, 1).Reshape(x.Shape()[0], -1, 2)
		},
	} {
		net := dl.Sequential(dl.Shape{dl.Any, 2}, dl.Custom(func(s *dl.Scope, in ...*dl.Tensor) *dl.Tensor {
			y := op(in[0])
			return dl.Concat(1, s.Apply("gru", dl.GRU(3), y), y.Mul(s.Mask(y).Unsqueeze(2)).Sum(1))
		}))
		wantSameAsAlone(t, name, net)
		path := filepath.Join(t.TempDir(), "model")
		check(t, net.Save(path))
		wantSameAsAlone(t, name+", loaded", must(dl.Load(path)))
	}
}

func TestASequenceShorterThanAWindowPoolsToZero(t *testing.T) {
	for _, pool := range []dl.Layer{dl.GlobalMaxPool(), dl.GlobalAvgPool()} {
		net := dl.Sequential(dl.Shape{dl.Any, 2}, dl.Transpose(), dl.Conv1D(3, 5), pool)
		got := must(net.Predict(t.Context(), dl.Padded(dl.Randn(2, 2), dl.Randn(4, 2), dl.Randn(7, 2))))
		wantMatch(t, "the short ones", got.Slice(0, 0, 2).Float32s(), make([]float32, 6))
	}
}

func TestDenseAcrossStepsUsesThemUp(t *testing.T) {
	net := dl.Sequential(dl.Shape{3}, dl.Lambda((*dl.Tensor).Cos), dl.Dense(3, dl.Init(dl.Constant(1))))
	got := must(net.Predict(t.Context(), dl.Padded(dl.Zeros(1), dl.Zeros(3))))
	wantMatch(t, "sums of the real steps", got.Float32s(), []float32{1, 1, 1, 3, 3, 3})
}

func TestCrossEntropyChoosesAmongRealSteps(t *testing.T) {
	net := shifted(-5, dl.Shape{dl.Any, 1}, dl.Reshape(dl.Shape{-1}))
	data := blobs(2, 1, 4, 1)
	data.spec.Inputs[0].Padded, data.lengths = true, []float32{2, 4}
	data.values = [][]float32{{0, 1, 9, 9, 0, 0, 0, 1}, {1, 3}}
	e := must(net.Evaluate(t.Context(), data))
	wantLosses(t, []float64{e.Loss, e.Accuracy}, []float64{(math.Log(1+math.E)+math.Log(3+math.E))/2 - 1, 1})
}

func TestWhatWouldCountPaddingIsRefused(t *testing.T) {
	in := dl.Input("x", dl.Shape{4, 2})
	signal := in.Then(dl.Transpose())
	mask := dl.Custom(func(s *dl.Scope, in ...*dl.Tensor) *dl.Tensor { return s.Mask(in[0]) })
	for want, node := range map[string]*dl.Node{
		"(BatchNorm) needs padded sequences as [channels length]": in.Then(dl.BatchNorm()),
		"(LayerNorm) needs padded sequences as [steps features]":  signal.Then(dl.LayerNorm()),
		"cannot join padded sequences along their steps":          dl.Merge(dl.Concatenate(), signal, signal),
		"the steps of shape [2 2 4] are on axis 2":                signal.Then(mask),
		"remove the final Softmax()":                              in.Then(dl.Dense(3), dl.Softmax()),
	} {
		batch := dl.Padded(dl.Zeros(1, 2), dl.Zeros(4, 2))
		wantError(t, errorOf(stillLoss(t, dl.Graph([]*dl.Node{in}, node), nil, batch, dl.Zeros(2, 4))), want)
	}
}
