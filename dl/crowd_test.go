package dl_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	"gradbook/dl"
)

// The inputs of all callers would leave no room for the weights, nor for any call.
func TestACrowdOfCallersUnderATightLimit(t *testing.T) {
	const callers, width = 96, 64
	plusOne := dl.Lambda(func(x *dl.Tensor) *dl.Tensor { return x.Add(dl.Zeros(x.Shape()...).Exp()) })
	for _, c := range []struct {
		name    string
		first   dl.Layer
		lengths int
	}{
		{"one shape", dl.Tanh(), 1},
		{"many shapes", dl.Tanh(), 32},
		{"a layer that makes tensors", plusOne, 1},
		{"both", plusOne, 32},
	} {
		for _, batched := range []bool{false, true} {
			t.Run(fmt.Sprint(c.name, ", batched ", batched), func(t *testing.T) {
				build := func() *dl.Model {
					dl.Seed(2)
					return dl.Sequential(dl.Shape{4, dl.Any, width}, c.first, dl.Conv2D(16, 1), dl.GlobalAvgPool(), dl.Dense(4096), dl.Dense(48))
				}
				// The average over a plain image does not depend on its size.
				twin, net := build(), build()
				defer net.Free()
				want := must(twin.Predict(t.Context(), dl.Ones(1, 4, 1, width))).Float32s()
				twin.Free()
				predict := net.Predict
				if batched {
					predict = must(net.Batcher(dl.Batching{})).Predict
				}
				memBook(t)
				memLimit(t, memHeld()+4*dl.MiB)
				for range 2 { // from a cold start, and from an idle one
					var group sync.WaitGroup
					for i := range callers {
						group.Go(func() {
							err := panicOf(func() {
								x := dl.Ones(1, 4, 48+i%c.lengths, width)
								wantMatch(t, "an answer", must(predict(t.Context(), x)).Float32s(), want)
								runtime.KeepAlive(x)
							})
							if err != nil {
								t.Error(err)
								_ = dl.SetMemoryLimit(0) // spares the others their wait
							}
						})
					}
					group.Wait()
				}
			})
		}
	}
}

func TestABatcherRunsWhatFitsOnlyUnpadded(t *testing.T) {
	memBook(t)
	net, x := dl.Sequential(dl.Shape{16384}, dl.ReLU()), dl.Ones(17, 16384)
	defer net.Free()
	batcher := must(net.Batcher(dl.Batching{}))
	memLimit(t, memHeld()+3*dl.MiB/2)
	y, err := batcher.Predict(t.Context(), x)
	check(t, err)
	wantMatch(t, "the answer", y.Float32s(), x.Float32s())
	memLimit(t, memHeld()+dl.MiB/2)
	wantError(t, errorOf(batcher.Predict(t.Context(), x)), "a batch of 17", "pass at most")
	runtime.KeepAlive(y)
}
