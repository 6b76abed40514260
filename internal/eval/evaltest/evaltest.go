// Package evaltest has an evaluator for testing hosts. Each line of its cells is a verb and its argument.
package evaltest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"gradbook/internal/eval"
)

// Table is the memory table after every cell.
const Table = "owner  bytes\nnet    1024"

type evaluator struct {
	sink eval.Sink
	rate float64 // the one parameter
}

// Start is an eval.Start. It fails with the text of EVALTEST_START_ERROR, if that is set.
func Start(sink eval.Sink) (eval.Evaluator, error) {
	if text := os.Getenv("EVALTEST_START_ERROR"); text != "" {
		return nil, errors.New(text)
	}
	return &evaluator{sink: sink}, nil
}

func (e *evaluator) Info() eval.Info { return eval.Info{Banner: "evaltest banner"} }

func (e *evaluator) Execute(ctx context.Context, cell eval.Cell) eval.Outcome {
	outcome := eval.Outcome{Memory: eval.Memory{Device: "cpu", InUse: 1024, CellPeak: 1024, Table: Table}}
	for line := range strings.Lines(cell.Code) {
		verb, argument, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if unquoted, err := strconv.Unquote(argument); err == nil {
			argument = unquoted
		}
		if verb == "peak" {
			outcome.Memory.CellPeak, _ = strconv.ParseInt(argument, 10, 64)
		} else if cell.Silent && (verb == "print" || verb == "result") {
			continue
		} else if !e.show(verb, argument) {
			if outcome.Err = e.act(ctx, verb, argument); outcome.Err != nil {
				break
			}
		}
	}
	return outcome
}

// show runs the verbs that only make output, and reports whether verb is one.
func (e *evaluator) show(verb, argument string) bool {
	id, text, _ := strings.Cut(argument, " ")
	switch verb {
	case "print":
		e.sink.Stream(eval.Stdout, argument)
	case "warn":
		e.sink.Stream(eval.Stderr, argument)
	case "native": // as a C library would
		fmt.Fprint(os.Stderr, argument)
	case "lines":
		n, _ := strconv.Atoi(argument)
		for i := range n {
			e.sink.Stream(eval.Stdout, strconv.Itoa(i)+"\n")
		}
	case "megabytes":
		n, _ := strconv.Atoi(argument)
		e.sink.Stream(eval.Stdout, strings.Repeat("x", n<<20))
	case "later":
		time.AfterFunc(100*time.Millisecond, func() { e.sink.Stream(eval.Stdout, argument) })
	case "display":
		e.sink.Display(eval.Display{ID: id, Data: eval.Bundle{"text/plain": text, "text/html": "<b>" + text + "</b>"}})
	case "update":
		e.sink.Update(eval.Display{ID: id, Data: eval.Bundle{"text/plain": text}})
	case "image":
		e.sink.Display(eval.Display{Data: eval.Bundle{"image/png": []byte("png"), "application/json": math.NaN()}})
	case "result":
		e.sink.Result(eval.Display{Data: eval.Bundle{"text/plain": argument}})
	case "clear":
		e.sink.Clear(argument == "wait")
	case "rate":
		e.sink.Stream(eval.Stdout, fmt.Sprintln(e.rate))
	case "pwd":
		dir, _ := os.Getwd()
		e.sink.Stream(eval.Stdout, dir+"\n")
	default:
		return false
	}
	return true
}

func (e *evaluator) act(ctx context.Context, verb, argument string) *eval.Error {
	switch verb {
	case "fail":
		return &eval.Error{Name: "Failure", Value: argument, Traceback: []string{"\x1b[31m" + argument + "\x1b[0m"}}
	case "wait":
		<-ctx.Done()
		return &eval.Error{Name: "Interrupted", Value: "interrupted"}
	case "hang":
		time.Sleep(time.Hour)
	case "sleep":
		duration, _ := time.ParseDuration(argument)
		time.Sleep(duration)
	case "input", "password":
		line, err := e.sink.Input(ctx, argument, verb == "password")
		if err != nil {
			return &eval.Error{Name: "InputError", Value: err.Error()}
		}
		e.sink.Stream(eval.Stdout, "got "+line+"\n")
	case "race":
		raceOnMap()
	case "kill":
		if self, err := os.FindProcess(os.Getpid()); err == nil && self.Kill() == nil {
			time.Sleep(time.Hour)
		}
	case "exit":
		os.Exit(3)
	default:
		panic("evaltest: unknown verb " + verb)
	}
	return nil
}

// raceOnMap ends the process with a fatal error, and a stack far longer than a pipe holds.
//
//go:norace
func raceOnMap() {
	for range 2000 {
		go time.Sleep(time.Hour)
	}
	shared := map[int]int{}
	write := func() {
		for i := 0; ; i++ {
			shared[i%1000] = i
		}
	}
	go write()
	write()
}

func (e *evaluator) Evaluate(_ context.Context, expression string) (eval.Bundle, *eval.Error) {
	if verb, argument, _ := strings.Cut(expression, " "); verb == "print" {
		e.show(verb, argument)
		return eval.Bundle{}, nil
	}
	if expression != "rate" {
		return nil, &eval.Error{Name: "Undefined", Value: expression}
	}
	return eval.Bundle{"text/plain": fmt.Sprint(e.rate)}, nil
}

func (e *evaluator) SetParameter(name, value string) (source string, err error) {
	if name != "rate" {
		return "", fmt.Errorf("no variable is named %s", name)
	}
	rate, err := strconv.ParseFloat(value, 64)
	if err != nil {
		return "", fmt.Errorf("%q is not a float64", value)
	}
	e.rate = rate
	return "rate = " + value, nil
}

func wordStart(code string, cursor int) int { return strings.LastIndexByte(code[:cursor], ' ') + 1 }

func (e *evaluator) Complete(code string, cursor int) eval.Completion {
	start := wordStart(code, cursor)
	return eval.Completion{Start: start, End: cursor, Matches: []eval.Match{{Text: code[start:cursor] + "x", Kind: "function"}}}
}

func (e *evaluator) Inspect(code string, cursor int) eval.Bundle {
	if code[wordStart(code, cursor):cursor] != "rate" {
		return nil
	}
	return eval.Bundle{"text/plain": "var rate float64"}
}

func (e *evaluator) IsComplete(code string) (eval.Completeness, string) {
	if strings.HasSuffix(code, "{") {
		return eval.Incomplete, "\t"
	}
	return eval.Complete, ""
}

func (e *evaluator) Close() error { return nil }
