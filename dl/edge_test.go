package dl_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"gradbook/dl"
)

func TestManyCallersFromAColdStart(t *testing.T) {
	net := dl.Sequential(dl.Shape{256}, dl.Dense(2048), dl.ReLU(), dl.Dense(4))
	defer net.Free()
	// The inputs of all callers would leave no room for the weights.
	check(t, dl.SetMemoryLimit(dl.Memory().InUse+8*dl.MiB))
	defer func() { check(t, dl.SetMemoryLimit(0)) }()
	var group sync.WaitGroup
	for range 128 {
		group.Go(func() {
			if err := panicOf(func() { must(net.Predict(t.Context(), dl.Zeros(64, 256))) }); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
}

func TestResumeInheritsPatienceButNoTimeLimit(t *testing.T) {
	data := blobs(16, 3, 6)
	for _, stop := range []dl.Stop{{}, {After: time.Hour}} {
		net := dl.Sequential(dl.Shape{6}, dl.Dense(3))
		must(net.Fit(t.Context(), data, dl.Training{
			Epochs: 9, Batch: 4, Optimizer: dl.SGD(0), InOrder: true, Quiet: true, Stop: dl.Stop{Patience: 2, After: time.Nanosecond},
		}))
		h := must(net.Fit(t.Context(), data, dl.Training{Resume: true, Quiet: true, Stop: stop}))
		if h.Stopped != dl.OutOfPatience || len(h.Loss) != 3 {
			t.Errorf("with %+v: %v after %d epochs, want patience to end it after 3", stop, h.Stopped, len(h.Loss))
		}
	}
}

func TestALoadedRunOverwritesOnlyModelFiles(t *testing.T) {
	dir, net, data := t.TempDir(), noisyNet(), blobs(16, 3, 6)
	best, saved := filepath.Join(dir, "best"), filepath.Join(dir, "saved")
	must(net.Fit(t.Context(), data, dl.Training{Quiet: true, Stop: dl.Stop{SaveBest: best}}))
	check(t, net.Save(saved))
	resume := dl.Training{Resume: true, Epochs: 3, Quiet: true}
	must(must(dl.Load(saved)).Fit(t.Context(), data, resume))

	check(t, os.WriteFile(best, []byte("notes"), 0o644))
	loaded := must(dl.Load(saved))
	wantError(t, errorOf(loaded.Fit(t.Context(), data, resume)), "would overwrite", "Stop.SaveBest")
	resume.Stop.SaveBest = filepath.Join(dir, "other")
	must(loaded.Fit(t.Context(), data, resume))
	if got := string(must(os.ReadFile(best))); got != "notes" {
		t.Errorf("the user's file now has %d bytes", len(got))
	}
}

func TestAbsurdModelsAreRefused(t *testing.T) {
	huge := dl.Sequential(dl.Shape{1e6}, dl.Dense(1e6))
	wantError(t, huge.SaveWeights(filepath.Join(t.TempDir(), "missing", "weights")), "out of memory", "3.6 TiB")
	endless := dl.Sequential(dl.Shape{1e9, 1}, dl.LSTM(2))
	wantError(t, errorOf(endless.Plan(nil, dl.Training{}, dl.ForLimit(dl.GiB))), "out of memory", "layer 0 (LSTM)")
}

func TestAChainOfTransfersFromAGraph(t *testing.T) {
	in := dl.Input("x", dl.Shape{4})
	side, main := in.Then(dl.ReLU(), dl.Tanh()), in.Then(dl.Dense(3))
	first := dl.Graph([]*dl.Node{in}, side, main).Transfer("2", dl.Dense(3))
	got := first.Transfer("3", dl.Dense(2, dl.NoBias())).WeightNames()
	if want := []string{"2.weight", "2.bias", "3.weight", "3.bias", "4.weight"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestConcurrentTransfers(t *testing.T) {
	base := noisyNet()
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 50 {
				if err := panicOf(func() { base.Transfer("2", dl.Dense(2)) }); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
}
