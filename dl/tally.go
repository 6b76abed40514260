package dl

import (
	"math"
	"slices"
)

const mostConfusedClasses = 2048

// A tally adds batches up into an Evaluation.
type tally struct {
	sums
	count func(output, mask []float32, target Buffer)
	// An output's class axis has that length and stride.
	classes, inner int
}

// sums are what the ranks of a cluster add up.
type sums struct {
	Samples int
	Loss    number
	// Shares has this rank's part of each batch, where a batch's loss is a mean over the steps of padded sequences.
	Shares []stepShare

	// For classes.
	Actual, Predicted, Right, Ranks []int
	Confusion                       [][]int

	// For numbers: each column's targets, and the errors of all.
	Columns           []moments
	Squares, Absolute number
}

// A stepShare is a part of a batch. Its Loss is added up over its Steps.
type stepShare struct {
	Samples     int
	Steps, Loss number
}

func newStepShare(samples int, meanLoss float32, mask []float32) stepShare {
	var steps number
	for _, real := range mask {
		steps += number(real)
	}
	return stepShare{samples, steps, number(meanLoss) * steps}
}

// mergeShares puts the batches together again, and gives Loss the value that one process would find. A rank can lack
// a share only of the last batch or of all, and s starts as the first rank's, which lacks none.
func (s *sums) mergeShares(others []stepShare) {
	for i, other := range others {
		s.Shares[i] = stepShare{s.Shares[i].Samples + other.Samples, s.Shares[i].Steps + other.Steps, s.Shares[i].Loss + other.Loss}
	}
	s.Loss = 0
	for _, batch := range s.Shares {
		s.Loss += batch.Loss / max(batch.Steps, 1) * number(batch.Samples)
	}
}

func (s *sums) merge(other sums) {
	s.Samples, s.Loss = s.Samples+other.Samples, s.Loss+other.Loss
	if s.Shares != nil {
		s.mergeShares(other.Shares)
	}
	s.Squares, s.Absolute = s.Squares+other.Squares, s.Absolute+other.Absolute
	s.Columns = mergeMoments([][]moments{s.Columns, other.Columns})
	from := other.counters()
	for i, list := range s.counters() {
		for j := range list {
			list[j] += from[i][j]
		}
	}
}

func (s *sums) counters() [][]int {
	return append([][]int{s.Actual, s.Predicted, s.Right, s.Ranks}, s.Confusion...)
}

// newTally chooses the measures that suit a loss and the shapes of a scoring job.
func newTally(loss string, j *job) *tally {
	output, target := j.trace.graph.Outputs[1].Shape, j.trace.graph.Leaves[len(j.form.inputs)].Shape
	axis, labels := labelAxis(j.trace.graph.Outputs[1], target)
	t := &tally{count: func([]float32, []float32, Buffer) {}}
	switch {
	case loss == "BinaryCrossEntropy":
		t.classes, t.count = 2, t.countYesOrNo
	case labels && output[axis] > 1 && (loss == "CrossEntropy" || loss == "LossFunc"):
		t.classes, t.inner, t.count = output[axis], output[axis+1:].Elements(), t.countLabels
	case loss == "CrossEntropy":
		axis = classAxis(output)
		t.classes, t.inner, t.count = output[axis], output[axis+1:].Elements(), t.countProbabilities
	case output.Elements() == target.Elements():
		t.Columns, t.count = make([]moments, 1), t.countNumbers
		if len(output) == 2 {
			t.Columns = make([]moments, output[1])
		}
	}
	t.Actual, t.Predicted, t.Right, t.Ranks = make([]int, t.classes), make([]int, t.classes), make([]int, t.classes), make([]int, t.classes)
	for i := 0; i < t.classes && t.classes <= mostConfusedClasses; i++ {
		t.Confusion = append(t.Confusion, make([]int, t.classes))
	}
	return t
}

// add counts a batch. mask, if not nil, is 0 where the output is padding.
func (t *tally) add(samples int, loss float64, output, mask []float32, target Buffer) {
	t.Samples += samples
	t.Loss += number(loss * float64(samples))
	t.count(output, mask, target)
}

func (t *tally) note(actual, predicted, rank int) {
	t.Actual[actual]++
	t.Predicted[predicted]++
	t.Ranks[rank]++
	if rank == 0 {
		t.Right[actual]++
	}
	if t.Confusion != nil {
		t.Confusion[actual][predicted]++
	}
}

func (t *tally) countYesOrNo(output, mask []float32, target Buffer) {
	for i, score := range output {
		if mask != nil && mask[i] == 0 {
			continue
		}
		actual, predicted := int(min(max(target.at(i)+0.5, 0), 1)), 0
		if score > 0 {
			predicted = 1
		}
		t.note(actual, predicted, actual^predicted)
	}
}

// eachChoice calls visit for every real vector of scores, with its number and the position of its first score.
func (t *tally) eachChoice(output, mask []float32, visit func(choice, first int)) {
	for choice := range len(output) / t.classes {
		if first := choice/t.inner*t.inner*t.classes + choice%t.inner; mask == nil || mask[first] != 0 {
			visit(choice, first)
		}
	}
}

func (t *tally) countLabels(output, mask []float32, target Buffer) {
	t.eachChoice(output, mask, func(choice, first int) {
		if actual := int(target.at(choice)); actual >= 0 && actual < t.classes {
			t.rank(output, mask, first, actual)
		}
	})
}

func (t *tally) countProbabilities(output, mask []float32, target Buffer) {
	t.eachChoice(output, mask, func(_, first int) {
		actual := 0
		for c := range t.classes {
			if target.at(first+c*t.inner) > target.at(first+actual*t.inner) {
				actual = c
			}
		}
		t.rank(output, mask, first, actual)
	})
}

// rank notes where the actual class came. The first of equal scores wins, and a NaN or padding never does.
func (t *tally) rank(output, mask []float32, first, actual int) {
	score := func(c int) float32 { return output[first+c*t.inner] }
	predicted, rank := actual, 0
	for c := range t.classes {
		padding := mask != nil && mask[first+c*t.inner] == 0
		if c != actual && !padding && !(score(actual) > score(c) || score(actual) == score(c) && actual < c) {
			if rank++; predicted == actual || score(c) > score(predicted) {
				predicted = c
			}
		}
	}
	t.note(actual, predicted, rank)
}

func (t *tally) countNumbers(output, mask []float32, target Buffer) {
	for i, predicted := range output {
		if mask == nil || mask[i] != 0 {
			miss := float64(predicted) - target.at(i)
			t.Squares, t.Absolute = t.Squares+number(miss*miss), t.Absolute+number(math.Abs(miss))
			t.Columns[i%len(t.Columns)].add(target.at(i))
		}
	}
}

func (t *tally) evaluation(name func(class int) string) *Evaluation {
	e := &Evaluation{Samples: t.Samples, Loss: float64(t.Loss) / float64(t.Samples), Confusion: t.Confusion, ranks: slices.Clone(t.Ranks)}
	if t.classes == 0 {
		var count, spread number
		for _, column := range t.Columns {
			count, spread = count+column.Count, spread+column.Squares
		}
		e.MSE, e.MAE, e.R2 = float64(t.Squares/count), float64(t.Absolute/count), float64(1-t.Squares/spread)
		e.RMSE = math.Sqrt(e.MSE)
		return e
	}
	var present float64
	for i := range t.classes {
		c := ClassScore{
			Name: name(i), Precision: ratio(t.Right[i], t.Predicted[i]), Recall: ratio(t.Right[i], t.Actual[i]),
			F1: ratio(2*t.Right[i], t.Actual[i]+t.Predicted[i]), Support: t.Actual[i],
		}
		if e.Classes = append(e.Classes, c); t.Actual[i]+t.Predicted[i] > 0 {
			present, e.Precision, e.Recall, e.F1 = present+1, e.Precision+c.Precision, e.Recall+c.Recall, e.F1+c.F1
		}
	}
	e.Accuracy, e.Precision, e.Recall, e.F1 = e.TopK(1), e.Precision/present, e.Recall/present, e.F1/present
	return e
}
