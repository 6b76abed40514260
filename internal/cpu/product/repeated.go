package product

import (
	"gradbook/internal/device"
	"gradbook/internal/graph"
)

// Repeated returns the kernels of a product [m k]·weight that runs many times with one weight. Beside those of
// MatMul come those of a convolution of m pixels with a window of one, which can pack the weight beforehand.
func (c *Compiler) Repeated(op graph.MatMul, in []graph.Type) []device.Kernel {
	m, k, n := op.Sizes(in[0].Shape, in[1].Shape)
	pixel := graph.Window{Size: [2]int{1, 1}, Stride: [2]int{1, 1}}
	p := newCorrelation(pixel, 1, graph.Floats(1, 1, m, k), graph.Floats(1, 1, m, n))
	p.transposed, p.bias, p.relu = !op.TransB, op.Bias, op.ReLU
	return c.ranked(append(c.matMul(op, in), c.conv(p)...))
}
