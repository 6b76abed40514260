package dl_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"gradbook/dl"
)

var memImages = memNoise{16, dl.Shape{4, 32, 32}, 4}

func memConvNet() *dl.Model {
	dl.Seed(3)
	return dl.Sequential(memImages.shape, dl.Conv2D(16, 3), dl.GELU(), dl.Conv2D(8, 3), dl.GlobalAvgPool(), dl.Dense(4))
}

func TestCallbacksMayUseTheModelUnderTheLeastLimit(t *testing.T) {
	memBook(t)
	training := dl.Training{Epochs: 2, Batch: 8, Optimizer: dl.SGD(0.1), Quiet: true}
	want := must(memConvNet().Fit(t.Context(), memImages, training))

	net := memConvNet()
	defer net.Free()
	memLimit(t, must(net.Plan(memImages, training)).Least)
	plan := must(net.Plan(memImages, training))
	training.OnStep = func(dl.Progress) error { return errorOf(net.Predict(t.Context(), dl.Ones(1, 4, 32, 32))) }
	training.OnEpoch = func(dl.Progress) error { return errorOf(net.Evaluate(t.Context(), memImages)) }
	got, err := net.Fit(t.Context(), memImages, training)
	check(t, err)
	if wantLosses(t, got.Loss, want.Loss); got.Peak != plan.Peak {
		t.Errorf("the peak is %v, and was planned as %v", got.Peak, plan.Peak)
	}
}

func TestACallbackThatKeepsTheRunsMemoryEndsItAtAWholeStep(t *testing.T) {
	memBook(t)
	training := dl.Training{Epochs: 2, Batch: 8, Optimizer: dl.SGD(0.1), Quiet: true}
	want := must(memConvNet().Fit(t.Context(), memImages, training))

	before, net := memHeld(), memConvNet()
	memLimit(t, must(net.Plan(memImages, training)).Least)
	var kept *dl.Tensor
	training.OnStep = func(dl.Progress) error {
		kept = dl.Ones(4, 32, 32)
		return nil
	}
	wantError(t, memRefusal(t, errorOf(net.Fit(t.Context(), memImages, training))), "after a callback")
	kept.Free()
	wantLosses(t, must(net.Fit(t.Context(), memImages, dl.Training{Resume: true, Quiet: true})).Loss, want.Loss)
	if net.Free(); memHeld() > before {
		t.Errorf("%v is still held", memHeld()-before)
	}
}

// tensorNoise makes each sample with tensor ops, as a user's dataset may.
type tensorNoise struct{ memNoise }

func (d tensorNoise) Read(ctx context.Context, i int, into *dl.Sample) error {
	err := d.memNoise.Read(ctx, i, into)
	copy(into.Inputs[0].Floats, dl.FromSlice(into.Inputs[0].Floats).Neg().Neg().Float32s())
	return err
}

func TestADatasetMayMakeTensorsUnderTheLeastLimit(t *testing.T) {
	memBook(t)
	data := tensorNoise{memImages}
	training := dl.Training{Epochs: 2, Batch: 8, Optimizer: dl.SGD(0.1), Validation: data, Quiet: true}
	want := must(memConvNet().Fit(t.Context(), data, training))

	net := memConvNet()
	defer net.Free()
	memLimit(t, must(net.Plan(data, training)).Least)
	got, err := net.Fit(t.Context(), data, training)
	check(t, err)
	wantLosses(t, got.Loss, want.Loss)
	wantLosses(t, got.ValidationLoss, want.ValidationLoss)
	wantLosses(t, []float64{must(net.Evaluate(t.Context(), data)).Loss}, want.ValidationLoss[1:])
}

func TestAFitWaitsForARunThatTookItsMemoryInACallback(t *testing.T) {
	memBook(t)
	net, training := memConvNet(), dl.Training{Epochs: 2, Batch: 16, Quiet: true}
	defer net.Free()
	memLimit(t, must(net.Plan(memImages, training)).Least)
	fitting, fitEnded := context.WithCancel(t.Context())
	reading, evaluated := make(chan error, 1), make(chan error, 1)
	slow := blobs(1, 4, 4, 32, 32)
	slow.read = func(int, *dl.Sample) error {
		reading <- nil
		for fitting.Err() == nil && !dl.AFitIsWaiting() {
			runtime.Gosched()
		}
		return nil
	}
	training.OnEpoch = func(p dl.Progress) error {
		if p.Epoch > 0 {
			return nil
		}
		go func() {
			_, err := net.Evaluate(t.Context(), slow)
			evaluated <- err
			reading <- err
		}()
		return <-reading
	}
	_, err := net.Fit(fitting, memImages, training)
	fitEnded()
	check(t, errors.Join(err, <-evaluated))
}
