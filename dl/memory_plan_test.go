package dl_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gradbook/dl"
)

var memSeeds = flag.Int("memory-seeds", 40, "random runs for the test of plans against peaks")

// A memRun is a random run. Its layers are smooth, so that runs that round differently still match.
type memRun struct {
	seed     uint64
	layers   []dl.Layer
	frozen   []string
	data     memNoise
	training dl.Training
}

func newMemRun(seed uint64) memRun {
	r := rand.New(rand.NewPCG(seed, 4))
	maybe := func(layer dl.Layer) []dl.Layer { return []dl.Layer{layer}[:r.IntN(2)] }
	batch := 2 + r.IntN(15)
	shape := dl.Shape{1 + r.IntN(3), 8 + r.IntN(17), 8 + r.IntN(17)}
	run := memRun{seed: seed, data: memNoise{2*batch + r.IntN(batch), shape, 4}}
	if run.data.samples%batch == 1 {
		run.data.samples++ // BatchNorm refuses a batch of one sample
	}
	for i := range 1 + r.IntN(3) {
		conv := dl.Conv2D(4+r.IntN(30), 1+2*r.IntN(2), dl.Pad(1), dl.NoBias(), dl.Name(fmt.Sprint("conv", i)))
		run.layers = slices.Concat(run.layers, []dl.Layer{conv}, maybe(dl.BatchNorm()), []dl.Layer{dl.GELU()},
			maybe(dl.AvgPool(2)), maybe(dl.Dropout(0.2)))
	}
	if r.IntN(4) == 0 {
		run.frozen = []string{"conv0"}
	}
	head := []dl.Layer{dl.Flatten(), dl.GlobalAvgPool()}[r.IntN(2)]
	run.layers = append(run.layers, head, dl.Dense(8+r.IntN(60)), dl.Tanh(), dl.Dense(4))
	optimizers := []dl.Optimizer{dl.SGD(0.02), dl.Nesterov(0.01, 0.9), dl.Adam(1e-3, dl.AdamEpsilon(1e-3))}
	run.training = dl.Training{Batch: batch, Optimizer: optimizers[r.IntN(3)], L2: 1e-3, Clip: float64(r.IntN(2)) / 2, Quiet: true}
	if r.IntN(2) == 0 {
		run.training.Validation = memNoise{1 + r.IntN(40), run.data.shape, 4}
		run.training.Stop.Patience = r.IntN(2)
	}
	return run
}

func (run memRun) model(t *testing.T) *dl.Model {
	dl.Seed(run.seed)
	m := dl.Sequential(run.data.shape, run.layers...)
	if run.frozen != nil {
		if err := m.Freeze(run.frozen...); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

// newMemSequenceRun is a random recurrent run, some of them long enough for several stretches.
func newMemSequenceRun(seed uint64) memRun {
	r := rand.New(rand.NewPCG(seed, 6))
	recurrent := func(options ...dl.Option) dl.Layer {
		return []func(int, ...dl.Option) dl.Layer{dl.LSTM, dl.GRU}[r.IntN(2)](3+r.IntN(20), options...)
	}
	run := newMemRun(seed)
	run.data.shape = dl.Shape{1 + r.IntN(300), 1 + r.IntN(5)}
	run.layers = []dl.Layer{recurrent(dl.AllSteps(), dl.Name("first")), dl.Dropout(0.1), recurrent(), dl.Dense(4)}[2*r.IntN(2):]
	if run.frozen = nil; len(run.layers) > 2 && r.IntN(3) == 0 {
		run.frozen = []string{"first"}
	}
	if run.training.Validation != nil {
		run.training.Validation = memNoise{1 + r.IntN(40), run.data.shape, 4}
	}
	return run
}

// train fits a new model under a limit, and returns its plan, and its loss followed by its weights.
func (run memRun) train(t *testing.T, limit dl.Bytes) (*dl.Plan, [][]float32) {
	t.Helper()
	book, m := memBook(t), run.model(t)
	defer m.Free()
	held := memHeld()
	memLimit(t, max(held, 1)) // drops the caches
	memLimit(t, limit)
	plan, err := m.Plan(run.data, run.training)
	if err != nil {
		t.Fatalf("under a limit of %d: %v", limit, err)
	}
	if dl.Memory().InUse != held {
		t.Error("planning took memory")
	}
	book.ResetPeak()
	history, err := m.Fit(context.Background(), run.data, run.training)
	if err != nil {
		t.Fatalf("under a limit of %d: %v", limit, err)
	}
	if peak := dl.Memory().Peak; plan.Peak != history.Peak || peak != held+plan.Peak || limit > 0 && peak > limit {
		t.Errorf("under a limit of %d the plan says %d, the history %d and the ledger %d", limit, plan.Peak, history.Peak, peak-held)
	}
	if _, err := m.Evaluate(context.Background(), run.data); err != nil || dl.Memory().Peak > held+plan.Peak {
		t.Errorf("evaluation took %d, and training %d: %v", dl.Memory().Peak-held, plan.Peak, err)
	}

	memLimit(t, 0)
	results := [][]float32{{float32(history.Loss[0])}}
	for _, name := range m.WeightNames() {
		w, err := m.Weight(name)
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, w.Float32s())
		w.Free()
	}
	return plan, results
}

func memMismatch(got, want [][]float32) error {
	for i := range want {
		tolerance := 1e-4*float64(max(slices.Max(want[i]), -slices.Min(want[i]))) + 1e-6
		for j, x := range want[i] {
			if !(math.Abs(float64(got[i][j]-x)) <= tolerance) {
				return fmt.Errorf("element %d of result %d is %v, want %v", j, i, got[i][j], x)
			}
		}
	}
	return nil
}

func TestPlanEqualsPeakUnderAnyLimit(t *testing.T) {
	for seed := range uint64(*memSeeds + *memSeeds/4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if seed%2 == 0 {
				dl.GuardBuffers(t)
			}
			run := newMemRun(seed)
			if seed >= uint64(*memSeeds) {
				run = newMemSequenceRun(seed)
			}
			free, want := run.train(t, 0)
			share := rand.New(rand.NewPCG(seed, 5)).Float64()
			for _, limit := range []dl.Bytes{free.Least, free.Least + dl.Bytes(share*share*float64(memHeld()+free.Peak-free.Least))} {
				plan, got := run.train(t, limit)
				if err := memMismatch(got, want); err != nil || plan.Least != free.Least {
					t.Errorf("with %v and a least limit of %d, which was %d: %v", plan.Rungs, plan.Least, free.Least, err)
				}
			}
			if run.frozen != nil {
				return // with its weights prepared the search goes another way, and may by luck get a little lower
			}
			_, err := run.model(t).Plan(run.data, run.training, dl.ForLimit(free.Least-1))
			if refusal := memRefusal(t, err); refusal.Needed != refusal.Free+1 {
				t.Errorf("one byte below the least limit, %d bytes are needed and %d free", refusal.Needed, refusal.Free)
			}
		})
	}
}

func TestWorkloadsPlanWithinTheirLimits(t *testing.T) {
	memBook(t)
	for _, w := range memWorkloads() {
		w.training.Validation = w.data
		plan, err := w.model().Plan(w.data, w.training, dl.ForLimit(w.limit+memHeld()))
		if err != nil {
			t.Errorf("%s: %v", w.name, err)
		} else if plan.Peak > w.limit || plan.Batch != w.training.Batch {
			t.Errorf("%s takes %v of %v, in batches of %d", w.name, plan.Peak, w.limit, plan.Batch)
		}
	}
}

func TestTheWideCNNPlansForALaptopGPU(t *testing.T) {
	for _, w := range memWorkloads()[:2] {
		plan, err := w.model().Plan(nil, w.training, dl.ForGPU(2_147_352_576))
		if err != nil {
			t.Fatalf("%s: %v", w.name, err)
		}
		if text := plan.String(); plan.Peak > 1748*dl.MiB || plan.Host < 1326*dl.MiB || w.training.Clip == 0 && plan.Batches < 42*dl.MiB ||
			!strings.Contains(text, "optimizer state on the host") || !strings.Contains(text, "GlobalAvgPool") {
			t.Errorf("%s:\n%v", w.name, text)
		}
	}
}

func TestTheLargestBatchFitsAndTheNextDoesNot(t *testing.T) {
	memBook(t)
	m := dl.Sequential(dl.Shape{3, 64, 64}, dl.Conv2D(16, 3), dl.ReLU(), dl.GlobalAvgPool(), dl.Dense(4))
	limit := dl.ForLimit(memHeld() + 8*dl.MiB)
	size, err := m.LargestBatch(nil, dl.Training{}, limit)
	if err != nil {
		t.Fatal(err)
	}
	// A sample is 48 KiB, and the batch is all that has to exist whole.
	if _, err := m.Plan(nil, dl.Training{Batch: size}, limit); err != nil || size < 150 {
		t.Errorf("the largest batch is %d: %v", size, err)
	}
	_, err = m.Plan(nil, dl.Training{Batch: size + 1}, limit)
	if advice := fmt.Sprint("Batch: ", size); !strings.Contains(memRefusal(t, err).Error(), advice) {
		t.Errorf("no word of %s in\n%v", advice, err)
	}
	wantError(t, errorOf(m.Plan(nil, dl.Training{Batch: 4096}, limit)), "batches of 4096, whose samples alone take 192 MiB")
}

func TestALongSequenceNeedsNoMoreOpsAndFewOfItsSteps(t *testing.T) {
	memBook(t)
	plan := func(steps int) *dl.Plan {
		return must(memRecurrent(steps, dl.LSTM(64)).Plan(nil, dl.Training{Batch: 1}, dl.ForLimit(1000*dl.GiB)))
	}
	long, longer := plan(2000), plan(2_000_000)
	// The gates alone of all steps are 1953 MiB.
	if len(longer.Timeline) > 2*len(long.Timeline) || longer.Least > 400*dl.MiB {
		t.Errorf("2000 steps take %d ops; 2 million take %d, and at least %v", len(long.Timeline), len(longer.Timeline), longer.Least)
	}
}
