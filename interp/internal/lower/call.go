package lower

import (
	"go/types"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/tools/go/ssa"

	"gradbook/interp/internal/cell"
	"gradbook/interp/internal/host"
	"gradbook/interp/internal/rtype"
)

// action is compiled code for one instruction. The frame is the one for a call from there.
// An action must not refer to the compilation, which it would keep alive.
type action func(frame *host.Frame, args []reflect.Value) []reflect.Value

func (u *unit) makeHelper(in, out []reflect.Type, body func([]reflect.Value) []reflect.Value) reflect.Value {
	return reflect.MakeFunc(rtype.FuncOf(in, out, false), body)
}

func (u *unit) compiledCall(fn reflect.Value, args []string) string {
	return u.symbol("h", fn) + "(" + strings.Join(args, ", ") + ")"
}

// assignment returns a statement that stores the results of a compiled call.
func assignment(targets []string, out []reflect.Type, call string) string {
	switch {
	case len(targets) == 0:
		return call
	case len(targets) == 1 && out[0].Kind() == reflect.Func:
		// Without the parentheses, yaegi replaces the variable by a value that cannot be assigned again.
		call = "(" + call + ")"
	}
	return strings.Join(targets, ", ") + " = " + call
}

// targets returns the registers for the results of an instruction, which may be nil.
func (f *function) targets(result ssa.Value, out []reflect.Type) []string {
	if result == nil || len(*result.Referrers()) == 0 {
		return nil
	}
	if _, isTuple := result.Type().(*types.Tuple); !isTuple {
		return []string{f.assigned[result].name}
	}
	names := make([]string, len(out))
	for i, t := range out {
		if r := f.assigned[member(result, i)]; r != nil {
			names[i] = r.name
		} else {
			names[i] = f.scratch(t)
		}
	}
	return names
}

func (f *function) values(list []ssa.Value) (texts []string, in []reflect.Type) {
	for _, v := range list {
		texts, in = append(texts, f.value(v)), append(in, f.typeOf(v))
	}
	return texts, in
}

// helper notes the place and runs do, which has results of types out and must not keep its arguments.
func (f *function) helper(result ssa.Value, args []ssa.Value, out []reflect.Type, do action) {
	if f.looping[f.block] {
		f.stageAction(result, args, out, do)
	} else {
		f.plainHelper(result, args, out, do)
	}
}

// plainHelper is helper for what seldom runs, or keeps its arguments: they are copies.
func (f *function) plainHelper(result ssa.Value, args []ssa.Value, out []reflect.Type, do action) {
	site, passOn := f.site(), isWrapper(f.fn)
	texts, in := f.values(args)
	fn := f.makeHelper(slices.Insert(in, 0, frameType), out, func(args []reflect.Value) []reflect.Value {
		frame := host.FrameOf(args[0])
		if !passOn {
			frame = frame.Enter(site)
		}
		return do(frame, args[1:])
	})
	f.printf("%s", assignment(f.targets(result, out), out, f.compiledCall(fn, slices.Insert(texts, 0, "c"))))
}

// compute runs do, which has one result, cannot fail, and must not keep its arguments.
func (f *function) compute(result ssa.Value, args []ssa.Value, do func([]reflect.Value) reflect.Value) {
	if out := f.resultTypes(result); f.looping[f.block] {
		f.stageAction(result, args, out, func(_ *host.Frame, args []reflect.Value) []reflect.Value { return []reflect.Value{do(args)} })
	} else {
		f.plainCompute(result, args, do)
	}
}

// plainCompute is compute with arguments that are copies.
func (f *function) plainCompute(result ssa.Value, args []ssa.Value, do func([]reflect.Value) reflect.Value) {
	texts, in := f.values(args)
	out := []reflect.Type{f.typeOf(result)}
	fn := f.makeHelper(in, out, func(args []reflect.Value) []reflect.Value { return []reflect.Value{do(args)} })
	f.printf("%s", assignment(f.targets(result, out), out, f.compiledCall(fn, texts)))
}

func (f *function) resultTypes(v ssa.Value) []reflect.Type {
	if tuple, ok := v.Type().(*types.Tuple); ok {
		return f.types.All(tuple)
	}
	return []reflect.Type{f.typeOf(v)}
}

func (f *function) call(instr *ssa.Call) {
	common, out := instr.Common(), f.resultTypes(instr)
	if builtin, ok := common.Value.(*ssa.Builtin); ok && f.inlineBuiltin(builtin.Name(), instr) {
		return
	}
	if f.recursive && isSelfCall(instr) {
		f.callSelf(instr, out)
		return
	}
	if callee := common.StaticCallee(); callee != nil {
		f.types.Key(callee.TypeArgs()) // a local type must first be met in the function that declares it
		if !f.interpreted(callee) {
			f.callCompiled(instr, callee, out)
			return
		}
		if f.inlinable(callee) {
			f.inline(instr, callee, out)
			return
		}
		if direct := f.directCallee(callee); direct != nil {
			f.callDirectly(instr, direct, out)
			return
		}
	}
	args, do := f.callee(common)
	// Staging takes less than half the stack too, which counts when closures or methods recurse.
	if instructions, _ := size(f.fn); instructions <= maxStagedSize && !isWrapper(f.fn) && !f.runsOnce() {
		f.stageAction(instr, args, out, do)
	} else {
		f.helper(instr, args, out, do)
	}
}

// maxStagedSize is the size, in instructions, of the largest function that stages its calls outside loops too.
const maxStagedSize = 40

func (f *function) callCompiled(instr *ssa.Call, callee *ssa.Function, out []reflect.Type) {
	fn, path := f.compiled(callee), callee.Object().Pkg().Path()
	targets := f.targets(instr, out)
	if isMath(callee) && len(targets) > 0 && f.looping[f.block] {
		// It can neither fail nor call back, so it works on the result's register in place.
		compute := fn.Interface().(func(float64) float64)
		f.moveAll([]move{{f.assigned[instr], f.value(instr.Call.Args[0])}})
		f.printf("%s(%s)", f.marker(out[0], func(src, _ reflect.Value) { *at[float64](src) = compute(*at[float64](src)) }), targets[0])
		return
	}
	if run := direct(fn); run != nil && len(targets) > 0 && f.looping[f.block] {
		f.stage(instr.Call.Args, targets, out, run)
		return
	}
	texts, _ := f.values(instr.Call.Args)
	// An interrupt waits for a library's call to return, and then the statement's names are still bound.
	if callee.Name() != cell.DeclareName {
		f.mark()
	}
	f.printf("%s", assignment(targets, out, f.compiledCall(fn, texts)))
	// A cell that was given up on while it waited here must not go on to its next statements.
	if f.unit != f.lasting && !f.looping[f.block] && f.catalog.Standard(path) {
		f.mark()
	}
}

// isMath reports whether fn is one of package math's functions from a float64 to a float64.
func isMath(fn *ssa.Function) bool {
	return fn != nil && fn.Pkg != nil && fn.Pkg.Pkg.Path() == "math" && fn.Signature.String() == "func(x float64) float64"
}

// staticArguments returns what a static callee takes after its frame.
func staticArguments(common *ssa.CallCommon) []ssa.Value {
	if closure, ok := common.Value.(*ssa.MakeClosure); ok {
		return slices.Concat(closure.Bindings, common.Args)
	}
	return common.Args
}

// directCallee returns callee as a function of this unit, or nil if the call must go through the host.
func (f *function) directCallee(callee *ssa.Function) *function {
	if callee.Blocks == nil || callee.Recover != nil {
		return nil
	}
	replaceable := f.entityOf(callee) != nil
	if f.unit != f.lasting {
		// Nothing is replaced while the statements run, so they can have copies, where that pays.
		if f.target != nil && !f.looping[f.block] {
			return nil
		}
		return f.include(callee)
	}
	if callee.Parent() != nil || isWrapper(callee) {
		return f.include(callee)
	}
	if f.defining[f.funcOf(callee)] != callee {
		return nil
	}
	direct := f.include(callee)
	if replaceable && callee != f.fn {
		direct.replaced = f.replacedFlag(callee)
	}
	return direct
}

func (f *function) callDirectly(instr *ssa.Call, callee *function, out []reflect.Type) {
	f.join(callee)
	callee.calledDirectly = true
	var texts []string
	for _, arg := range staticArguments(instr.Common()) {
		if f.byAddress(f.typeOf(arg)) {
			texts = append(texts, f.address(f.dynamic(arg)))
		} else {
			texts = append(texts, f.value(arg))
		}
	}
	call := callee.name + "(" + strings.Join(slices.Insert(texts, 0, f.enter()), ", ") + ")"
	if targets := f.targets(instr, out); len(targets) > 0 {
		call = strings.Join(targets, ", ") + " = " + call
	}
	f.printf("%s", call)
}

// callee returns the operands of any call, and the action that makes it.
func (f *function) callee(common *ssa.CallCommon) ([]ssa.Value, action) {
	if builtin, ok := common.Value.(*ssa.Builtin); ok {
		return common.Args, f.builtin(builtin, common.Args)
	}
	operands := append([]ssa.Value{common.Value}, common.Args...)
	switch callee := common.StaticCallee(); {
	case common.IsInvoke():
		return operands, f.invoker(common).Invoke
	case callee == nil:
		return operands, func(frame *host.Frame, args []reflect.Value) []reflect.Value {
			return frame.CallValue(args[0], args[1:])
		}
	case f.interpreted(callee):
		return staticArguments(common), f.funcOf(callee).CallFrom
	default:
		fn := f.compiled(callee)
		return common.Args, func(_ *host.Frame, args []reflect.Value) []reflect.Value { return fn.Call(args) }
	}
}

func (f *function) invoker(common *ssa.CallCommon) *host.Invoker {
	sig := common.Method.Signature()
	in := slices.Insert(f.types.All(sig.Params()), 0, pointerType)
	invoker := &host.Invoker{
		Selector: host.Selector{ID: common.Method.Id(), Type: f.types.Of(sig)},
		Compiled: rtype.FuncOf(in, f.types.All(sig.Results()), false),
	}
	iface := f.typeOf(common.Value)
	for iface.Method(invoker.Index).Name != common.Method.Name() || iface.Method(invoker.Index).PkgPath != rtype.PrivateTo(common.Method) {
		invoker.Index++
	}
	return invoker
}

// later emits a go or a defer statement: it evaluates the call's operands now, and hands the call to schedule.
func (f *function) later(common *ssa.CallCommon, stack ssa.Value, schedule func(*host.Frame, unsafe.Pointer, func(*host.Frame))) {
	args, do := f.callee(common)
	if builtin, ok := common.Value.(*ssa.Builtin); ok && builtin.Name() == "recover" {
		do = func(frame *host.Frame, _ []reflect.Value) []reflect.Value {
			frame.RecoverDeferred()
			return nil
		}
	}
	count, invoke := len(args), common.IsInvoke()
	if stack != nil {
		args = append(slices.Clone(args), stack)
	}
	f.plainHelper(nil, args, nil, func(frame *host.Frame, args []reflect.Value) []reflect.Value {
		if invoke && args[0].IsNil() {
			frame.Panic(host.ErrNil)
		}
		var stack unsafe.Pointer
		if len(args) > count {
			stack = args[count].UnsafePointer()
		}
		schedule(frame, stack, func(frame *host.Frame) { do(frame, args[:count]) })
		return nil
	})
}

func (f *function) makeClosure(instr *ssa.MakeClosure) {
	target, t := f.funcOf(instr.Fn.(*ssa.Function)), f.typeOf(instr)
	f.plainCompute(instr, instr.Bindings, func(args []reflect.Value) reflect.Value { return target.Value(t, args) })
}
