package dl

import (
	"bytes"
	"runtime"
	"testing"
	"time"
)

// GuardBuffers makes the programs that a test compiles check the bytes around their buffers.
func GuardBuffers(t testing.TB) {
	guardBuffers = true
	t.Cleanup(func() { guardBuffers = false })
}

// SetRefusalTime changes how long a large model's advice may take, until the test ends.
func SetRefusalTime(t testing.TB, d time.Duration) {
	before := refusalTime
	refusalTime = d
	t.Cleanup(func() { refusalTime = before })
}

// SetBucketBytes makes a small model's gradients travel in several buckets.
func SetBucketBytes(bytes int64) { bucketBytes = bytes }

// BlockWeights makes every use of a model's weights wait, as a step that writes them does.
func BlockWeights(m *Model) (release func()) {
	m.mu.Lock()
	return m.mu.Unlock
}

// WeightsAreLocked reports whether a writer of the model's weights would have to wait.
func WeightsAreLocked(m *Model) bool {
	if !m.mu.TryLock() {
		return true
	}
	m.mu.Unlock()
	return false
}

// AFitIsWaiting reports whether a Fit waits for another run to give its arena's room back.
func AFitIsWaiting() bool {
	stacks := make([]byte, 1<<20)
	return bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("]:\ngradbook/dl.(*runner).regainArena("))
}
