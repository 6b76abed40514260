package interp

import (
	"strings"

	"gradbook/interp/internal/cell"
)

// Match is one candidate for a completion.
type Match struct {
	Text string
	// Kind is variable, constant, type, function, method, field, package or keyword.
	Kind string
	// Signature is the type of a value, where it has one.
	Signature string
}

// Complete lists the names, fields, methods, struct keys or import paths that continue the text before a byte offset.
// A match replaces the text from start to that offset. The source need not be finished.
func (in *Interpreter) Complete(source string, offset int) (start int, matches []Match) {
	offset = min(max(offset, 0), len(source))
	start = offset
	in.assist(func() {
		var candidates []cell.Candidate
		start, candidates = in.notebook.Complete(source, offset)
		for _, c := range candidates {
			matches = append(matches, Match{Text: c.Name, Kind: c.Kind, Signature: c.Signature})
		}
	})
	return start, matches
}

// Inspect gives the declaration and the doc comment of the name at a byte offset or, among a call's arguments,
// of the function. The source need not be finished.
func (in *Interpreter) Inspect(source string, offset int) (signature, doc string, found bool) {
	in.assist(func() {
		signature, doc, found = in.notebook.Inspect(source, min(max(offset, 0), len(source)))
	})
	return signature, doc, found
}

// assist runs an analysis of unfinished code. The type checker is not made for trees with
// holes, and no answer is better than a dead kernel.
func (in *Interpreter) assist(analyse func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	defer func() { _ = recover() }()
	analyse()
}

// IsComplete tells by its syntax whether source is a whole cell or lacks further lines, and how to indent the next.
// What is neither is invalid.
func IsComplete(source string) (whole, unfinished bool, indent string) {
	if cell.Parses(source) {
		return true, false, ""
	}
	if unfinished, depth := cell.Unfinished(source); unfinished {
		return false, true, strings.Repeat("\t", depth)
	}
	return false, false, ""
}
