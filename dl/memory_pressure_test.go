package dl_test

import (
	"path/filepath"
	"sync/atomic"
	"testing"

	"gradbook/dl"
)

// A layer that makes a tensor may wait for a call's memory, and that call for a writer of the weights.
func TestUsersCodeIsTracedWithoutTheWeightsLock(t *testing.T) {
	var net *dl.Model
	var traced, locked atomic.Int64
	net = dl.Sequential(dl.Shape{6}, dl.Dense(3), dl.Lambda(func(x *dl.Tensor) *dl.Tensor {
		if traced.Add(1); net != nil && dl.WeightsAreLocked(net) {
			locked.Add(1)
		}
		return x.Mul(dl.Ones(3))
	}))
	data := blobs(8, 3, 6)
	training := dl.Training{Batch: 4, Validation: data, Quiet: true}
	for name, call := range map[string]func() error{
		"Fit":      func() error { return errorOf(net.Fit(t.Context(), data, training)) },
		"Plan":     func() error { return errorOf(net.Plan(data, training)) },
		"Evaluate": func() error { return errorOf(net.Evaluate(t.Context(), data)) },
		"Predict":  func() error { return errorOf(net.Predict(t.Context(), dl.Ones(1, 6))) },
		"Step":     func() error { return errorOf(must(net.Trainer(training)).Step(t.Context(), data.tensors(0, 4)...)) },
		"Save":     func() error { return net.Save(filepath.Join(t.TempDir(), "model")) },
	} {
		check(t, call())
		if traced, locked := traced.Swap(0), locked.Swap(0); traced == 0 || locked > 0 {
			t.Errorf("%s traced the layer %d times, %d of them under the lock", name, traced, locked)
		}
	}
}
