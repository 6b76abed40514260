package lower

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"gradbook/interp/internal/host"
)

// byAddress reports whether a direct call passes a parameter by its address. Yaegi does not
// copy an argument that it takes for zero, which turns -0.0 into 0. It also takes the address from an
// empty string, which only unsafe can see, so only a cell that uses unsafe pays for keeping that.
func (c *compilation) byAddress(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128:
		return true
	case reflect.String:
		return c.usesUnsafe
	case reflect.Array:
		return c.byAddress(t.Elem())
	case reflect.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(field reflect.StructField) bool { return c.byAddress(field.Type) })
	}
	return false
}

// print writes the function's text. It waits until all of the unit is lowered, because that
// decides how the function is called.
func (f *function) print(w *strings.Builder) {
	params, variables := []string{"c " + f.typeName(frameType)}, slices.Clone(f.out.declared)
	var prologue []string
	for _, v := range inputs(f.fn) {
		r := f.assigned[v]
		if f.calledDirectly && f.byAddress(r.typ) {
			params = append(params, "a"+r.name+" "+f.typeName(reflect.PointerTo(r.typ)))
			variables, prologue = append(variables, r), append(prologue, r.name+" = *a"+r.name)
		} else {
			params = append(params, r.name+" "+f.typeName(r.typ))
		}
	}
	var results []string
	for i, t := range f.types.All(f.fn.Signature.Results()) {
		results = append(results, "r"+strconv.Itoa(i)+" "+f.typeName(t))
	}
	fmt.Fprintf(w, "func %s(%s) (%s) {\n", f.name, strings.Join(params, ", "), strings.Join(results, ", "))
	lines := slices.Concat(f.declarations(variables), prologue, f.forwarding(), f.out.lines)
	w.WriteString(strings.Join(tidy(lines), "\n"))
	w.WriteString("\n}\n")
}

// declarations are jumped over: yaegi makes every variable when it makes the frame, and again if it runs them.
func (f *function) declarations(variables []*register) []string {
	if len(variables) == 0 {
		return nil
	}
	lines := []string{"goto Start"}
	for _, r := range variables {
		lines = append(lines, "var "+r.name+" "+f.typeName(r.typ))
	}
	return append(lines, "Start:")
}

// forwarding passes a direct call on to the code that has replaced the function, if any has.
func (f *function) forwarding() []string {
	if f.replaced == nil {
		return nil
	}
	args, in := []string{"c"}, []reflect.Type{frameType}
	for _, v := range inputs(f.fn) {
		args, in = append(args, f.assigned[v].name), append(in, f.assigned[v].typ)
	}
	var results []string
	out := f.types.All(f.fn.Signature.Results())
	for i := range out {
		results = append(results, "r"+strconv.Itoa(i))
	}
	call := f.compiledCall(f.makeHelper(in, out, f.target.Call), args)
	return []string{"if *" + f.symbol("k", reflect.ValueOf(f.replaced)) + " {", assignment(results, out, call), "return", "}"}
}

// code wraps what yaegi made of the function.
func (f *function) code(call func([]reflect.Value) []reflect.Value) *host.Code {
	code := &host.Code{
		Call:     call,
		Results:  f.fn.Signature.Results().Len(),
		Defers:   f.fn.Recover != nil,
		Replaced: cmp.Or(f.flags[f.target], new(bool)),
	}
	var addressed []int
	for i, v := range inputs(f.fn) {
		if f.calledDirectly && f.byAddress(f.assigned[v].typ) {
			addressed = append(addressed, i+1)
		}
	}
	if len(addressed) > 0 {
		code.Call = func(args []reflect.Value) []reflect.Value {
			for _, i := range addressed {
				address := reflect.New(args[i].Type())
				address.Elem().Set(args[i])
				args[i] = address
			}
			return call(args)
		}
	}
	return code
}
