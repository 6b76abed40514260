package dl_test

import (
	"math"
	"testing"

	"gradbook/dl"
)

// stillLoss returns the loss of one step that changes no weight.
func stillLoss(t *testing.T, net *dl.Model, loss dl.Loss, input, target *dl.Tensor) (float64, error) {
	return must(net.Trainer(dl.Training{Loss: loss, Optimizer: dl.SGD(0)})).Step(t.Context(), input, target)
}

// shifted returns a model that adds a trainable weight, whose value is given, to its input.
func shifted(shift float64, sample dl.Shape, layers ...dl.Layer) *dl.Model {
	first := dl.Custom(func(s *dl.Scope, in ...*dl.Tensor) *dl.Tensor {
		return in[0].Add(s.Weight("shift", dl.Shape{1}, dl.Constant(shift)))
	})
	return dl.Sequential(sample, append([]dl.Layer{first}, layers...)...)
}

func TestAScoreOfMinusInfinityRulesAClassOut(t *testing.T) {
	ruledOut := dl.FromSlice([]float32{0, float32(math.Inf(-1)), 0})
	net := shifted(0, dl.Shape{3}, dl.Lambda(ruledOut.Add))
	got := must(stillLoss(t, net, dl.CrossEntropy(), dl.FromSlice([]float32{1, 5, 2}, 1, 3), dl.FromInts([]int{2})))
	wantLosses(t, []float64{got}, []float64{math.Log1p(math.Exp(-1))})
	wantMatch(t, "the weight", weightsOf(net)["0.shift"], []float32{0})
}

func TestBinaryCrossEntropyOfConfidentScores(t *testing.T) {
	for _, c := range []struct{ score, target, want float64 }{
		{15, 1, math.Log1p(math.Exp(-15))}, {-15, 0, math.Log1p(math.Exp(-15))}, {-200, 1, 200}, {200, 0.25, 150},
	} {
		got := must(stillLoss(t, shifted(c.score, dl.Shape{1}), dl.BinaryCrossEntropy(), dl.Zeros(1, 1), dl.Full(c.target, 1, 1)))
		wantLosses(t, []float64{got}, []float64{c.want})
	}
}

func TestBinaryCrossEntropyRefusesOtherTargets(t *testing.T) {
	for want, targets := range map[string]*dl.Tensor{
		"target -1 is not from 0 to 1": dl.FromSlice([]float32{1, -1}, 2, 1),
		"target 2 is not from 0 to 1":  dl.FromInts([]int{1, 2}, 2, 1),
		"label 2 is out of range":      dl.FromInts([]int{1, 2}),
	} {
		wantError(t, errorOf(stillLoss(t, shifted(0, dl.Shape{1}), dl.BinaryCrossEntropy(), dl.Zeros(2, 1), targets)), "sample 1", want)
	}
}

func TestASignalWithAsManyStepsAsClasses(t *testing.T) {
	scores, labels := dl.FromSlice([]float32{1, 5, 3, 2}, 1, 2, 2), dl.FromInts([]int{0, 1}, 1, 2)
	softplus := func(x float64) float64 { return math.Log1p(math.Exp(x)) }
	for want, net := range map[float64]*dl.Model{
		(softplus(3-1) + softplus(5-2)) / 2: shifted(0, dl.Shape{2, 2}, dl.AvgPool(1)),
		(softplus(5-1) + softplus(3-2)) / 2: shifted(0, dl.Shape{2, 2}),
	} {
		wantLosses(t, []float64{must(stillLoss(t, net, nil, scores, labels))}, []float64{want})
	}
}
