package interp

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"gradbook/interp/internal/cell"
	"gradbook/interp/internal/host"
	"gradbook/interp/internal/lower"
)

// Result is what a cell left behind, whether it failed or not.
type Result struct {
	// Values are those of the final expression, less a call's trailing nil error.
	Values []any
	// Notes name the earlier code that the cell has made stale.
	Notes []string
	// Bound lists the top-level variables that the cell's statements declare or assign.
	Bound []string
}

// run is the state of a running cell that the prelude's functions work on.
type run struct {
	checked *cell.Checked
	values  []any
}

// Run runs a cell, which messages call by its number. Cancelling ctx interrupts it. The cell's own
// ctx has the values of this one, and is cancelled only if the cell is stopped. The error is an *Error.
// Messages quote shown, which the caller may have rewritten line by line to make source.
func (in *Interpreter) Run(ctx context.Context, number int, source, shown string) (Result, error) {
	in.running.Lock()
	defer in.running.Unlock()
	const byteOrderMark = "\uFEFF"
	source, shown = strings.TrimPrefix(source, byteOrderMark), strings.TrimPrefix(shown, byteOrderMark)
	checked, program, err := in.compile(&cell.Source{Number: number, Text: source, Shown: shown})
	if err != nil {
		return Result{}, compileError(err)
	}
	state := &run{checked: checked}
	failure := in.machine.Run(ctx, state, program.Run)

	in.mu.Lock()
	result := Result{Notes: checked.Notes(), Bound: checked.Bound()}
	checked.Close()
	in.mu.Unlock()
	if err := failureError(failure); err != nil {
		return result, err
	}
	result.Values = state.values
	return result, nil
}

// Call runs fn as if it were a cell's statements, for a caller that is about to call the cells' methods.
// Cancelling ctx interrupts those, and their panics and exits become an *Error.
func (in *Interpreter) Call(ctx context.Context, fn func()) error {
	in.running.Lock()
	defer in.running.Unlock()
	if err := failureError(in.machine.Run(ctx, nil, func(*host.Frame) { fn() })); err != nil {
		return err
	}
	return nil
}

func (in *Interpreter) compile(source *cell.Source) (checked *cell.Checked, program *lower.Program, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("the kernel cannot check this code: %v", failure)
		}
	}()
	if checked, err = in.notebook.Check(source); err != nil {
		return nil, nil, err
	}
	program, err = in.compiler.Compile(checked)
	if err == nil {
		err = program.Install()
	}
	if err != nil {
		checked.Close()
		return nil, nil, err
	}
	checked.Commit()
	return checked, program, nil
}

// prelude returns the compiled functions through which a cell talks to the interpreter.
func (in *Interpreter) prelude(hook func(int) error) []Symbol {
	if hook == nil {
		hook = func(int) error { return nil }
	}
	functions := map[string]any{
		cell.ShowName:    show,
		cell.FailName:    host.Fail,
		cell.DeclareName: in.declare,
		cell.ZeroName:    func(address any) { reflect.ValueOf(address).Elem().SetZero() },
		cell.KeepName:    func(any) {},
		cell.HookName:    host.Patiently(reflect.ValueOf(hook)).Interface(),
	}
	var symbols []Symbol
	for name, fn := range functions {
		symbols = append(symbols, Symbol{Package: cell.PreludePath, Name: name, Value: fn})
	}
	return symbols
}

// update lets change work on the calling goroutine's cell, unless that is over.
func update(change func(*run)) {
	data, release := host.CurrentCell().Active()
	defer release()
	if state, ok := data.(*run); ok {
		change(state)
	}
}

func (in *Interpreter) declare(index int) {
	update(func(state *run) {
		in.mu.Lock()
		defer in.mu.Unlock()
		state.checked.Declare(index)
	})
}

func show(values ...any) {
	endsInError := false
	update(func(state *run) { endsInError = state.checked.ShowsError })
	if endsInError {
		if err, ok := values[len(values)-1].(error); ok {
			host.Fail(err)
		}
		values = values[:len(values)-1]
	}
	update(func(state *run) { state.values = values })
}
