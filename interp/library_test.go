package interp_test

import (
	"context"
	"errors"
	"os/exec"
	"strings"
	"testing"
	"time"

	"gradbook/interp"
	"gradbook/interp/testdata/shelfsymbols"
)

//go:generate go run ./symbolgen -o testdata/shelfsymbols -name shelf ./testdata/shelf

func TestShelfSymbolsAreUpToDate(t *testing.T) {
	check := exec.Command("go", "run", "./symbolgen", "-check", "-o", "testdata/shelfsymbols", "-name", "shelf", "./testdata/shelf")
	if out, err := check.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func withShelf(t *testing.T, hook func(int) error) *interp.Interpreter {
	in, err := interp.New(interp.Config{
		Libraries: shelfsymbols.Libraries,
		Imports:   []string{"fmt", "gradbook/interp/testdata/shelf"},
		Hook:      hook,
	})
	if err != nil {
		t.Fatal(err)
	}
	return in
}

func TestAddedLibrary(t *testing.T) {
	in := withShelf(t, nil)
	for _, c := range []struct{ source, want string }{
		{"fmt.Sprint(shelf.Third*3 == 1)", "true"},
		{"var c shelf.Counter; shelf.Tally(&c, 'a'); fmt.Sprint(shelf.Tally(&c, 1.5, 2), c)", "6 {6}"},
		{"type T struct{ N string }; var s shelf.Stack[T]; s.Push(T{`x`}); fmt.Sprintf(`%v %T`, &s, s)", "[{X}] shelf.Stack[main.T]"},
		{"w := shelf.Words(); w.Push(`b`); fmt.Sprint(w, any(w).(*shelf.Stack[string]) == w)", "[A B] true"},
		{"o := shelf.NewOpaque(); o.Shown += `!`; fmt.Sprint(o)", "{[1] shown!}"},
		{"type Mine struct{ shelf.Sealed }; fmt.Sprint(shelf.Open(Mine{shelf.Seal(3)}))", "3"},
		{"shelf.Secret[int]()", "Unsupported: gradbook/interp/testdata/shelf.Secret[int] cannot run in a cell: the variable shelf.secret is not compiled"},
		{"o == o", "CompileError"},
		{"o.hidden", "CompileError"},
	} {
		var got string
		if result, err := in.Run(t.Context(), 1, c.source, c.source); err != nil {
			got = err.Error()
		} else {
			got = result.Values[0].(string)
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%q gave %q, want %q", c.source, got, c.want)
		}
	}
	if _, help, _ := in.Inspect("o.Shown", 7); help != "Shown comes after a private field." {
		t.Errorf("the help is %q", help)
	}
}

func TestInterruptLetsALibraryCallReturn(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	in := withShelf(t, func(int) error {
		time.AfterFunc(300*time.Millisecond, interrupt)
		return nil
	})
	const waiting, report = "_m(0)\nn, err := shelf.Wait(ctx)\nfor {}", "fmt.Sprint(n, err, shelf.Calls > 0)"
	if _, err := in.Run(ctx, 1, waiting, waiting); !errors.Is(err, context.Canceled) {
		t.Fatalf("the cell ended with %v", err)
	}
	result, err := in.Run(t.Context(), 2, report, report)
	if err != nil || result.Values[0] != "5 context canceled true" {
		t.Errorf("afterwards: %v, %v", result.Values, err)
	}
}
