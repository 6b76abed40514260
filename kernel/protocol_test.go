package kernel

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"

	"gradbook/internal/eval"
	"gradbook/kernel/internal/wire"
)

func TestExecuteKeepsOutputsInOrder(t *testing.T) {
	c := startKernel(t).connect()
	reply, outputs := c.run("print a\nwarn b\ndisplay bar 1\nupdate bar 2\nclear wait\nimage\nresult 42")
	equal(t, "reply", reply, object{"status": "ok", "execution_count": 1, "payload": []any{}, "user_expressions": object{}})
	want := []string{
		`execute_input {"code":"print a\nwarn b\ndisplay bar 1\nupdate bar 2\nclear wait\nimage\nresult 42","execution_count":1}`,
		`stream {"name":"stdout","text":"a"}`,
		`stream {"name":"stderr","text":"b"}`,
		`display_data {"data":{"text/html":"<b>1</b>","text/plain":"1"},"metadata":{},"transient":{"display_id":"bar"}}`,
		`update_display_data {"data":{"text/plain":"2"},"metadata":{},"transient":{"display_id":"bar"}}`,
		`clear_output {"wait":true}`,
		`display_data {"data":{"image/png":"cG5n"},"metadata":{},"transient":{}}`,
		`execute_result {"data":{"text/plain":"42"},"execution_count":1,"metadata":{},"transient":{}}`,
	}
	if len(outputs) != len(want) {
		t.Fatalf("got %v", types(outputs))
	}
	for i, r := range outputs {
		equal(t, "output", r.Type+" "+string(r.Content), want[i])
	}
}

func TestFailureIsOneOutput(t *testing.T) {
	c := startKernel(t).connect()
	for code, name := range map[string]string{"fail no": "Failure", "nonsense": "InternalError"} {
		reply, outputs := c.run(code)
		equal(t, "status", reply["status"], "error")
		equal(t, "name", reply["ename"], name)
		equal(t, "outputs", types(outputs), []string{"execute_input", "error"})
	}
	reply, _ := c.run("print ok")
	equal(t, "afterwards", []any{reply["status"], reply["execution_count"]}, []any{"ok", 3})
}

func TestEvaluatorThatCannotStartSaysWhy(t *testing.T) {
	t.Setenv("EVALTEST_START_ERROR", "GRADBOOK_THREADS is not a number")
	reply, _ := startKernel(t).connect().run("print a")
	equal(t, "message", reply["evalue"], "GRADBOOK_THREADS is not a number")
}

func TestSilentAndUserExpressions(t *testing.T) {
	c := startKernel(t).connect()
	reply, outputs := c.finish(c.shell.send("execute_request", object{
		"code": "print a\nresult 1", "silent": true, "user_expressions": object{"good": "rate", "bad": "x"},
	}))
	equal(t, "outputs", types(outputs), []string{})
	equal(t, "count", reply["execution_count"], 0)
	equal(t, "expressions", reply["user_expressions"], object{
		"good": object{"status": "ok", "data": object{"text/plain": "0"}, "metadata": object{}},
		"bad":  object{"status": "error", "ename": "Undefined", "evalue": "x", "traceback": []string{"Undefined: x"}},
	})
}

// What the evaluator lets through during a silent request, it has from a goroutine of the first cell.
func TestSilentRequestsSpareAnEarlierCellsOutput(t *testing.T) {
	c := startKernel(t).connect()
	first := c.start("display bar 1")
	c.finish(first)
	c.shell.call("execute_request", object{"code": "print own\nupdate bar 2\nwarn beside", "silent": true})
	c.shell.call("execute_request", object{"code": "", "silent": true, "user_expressions": object{"poll": "print meanwhile"}})
	last := c.start("")
	var got []string
	for r := c.iopub.next(); r.ParentID != last.ID; r = c.iopub.next() {
		if r.ParentID == first.ID {
			got = append(got, string(r.Content))
		}
	}
	equal(t, "the first cell's later output", got, []string{
		`{"data":{"text/plain":"2"},"metadata":{},"transient":{"display_id":"bar"}}`,
		`{"name":"stderr","text":"beside"}`, `{"name":"stdout","text":"meanwhile"}`,
	})
}

func TestStopOnError(t *testing.T) {
	for stop, want := range map[bool]string{true: "aborted", false: "ok"} {
		c := startKernel(t).connect()
		failing := c.shell.send("execute_request", object{"code": "input ?\nfail no", "stop_on_error": stop, "allow_stdin": true})
		queued := c.start("print a")
		info := c.shell.send("kernel_info_request", object{})
		c.stdin.until("input_request")
		c.stdin.send("input_reply", object{"value": ""})
		equal(t, "failing cell", c.shell.reply(failing)["status"], "error")
		later := c.start("print b")
		equal(t, "queued cell", c.shell.reply(queued)["status"], want)
		equal(t, "queued request of another type", c.shell.reply(info)["status"], "ok")
		equal(t, "cell sent after the failure", c.shell.reply(later)["status"], "ok")
	}
}

func TestInterrupt(t *testing.T) {
	k := startKernel(t)
	c := k.connect()
	for name, interrupt := range map[string]func(){
		"signal":  func() { k.interrupts <- os.Interrupt },
		"message": func() { equal(t, "reply", c.control.call("interrupt_request", object{})["status"], "ok") },
	} {
		request := c.start("wait")
		c.iopub.until("execute_input")
		equal(t, "kernel_info during a cell", c.control.call("kernel_info_request", object{})["banner"], "evaltest banner")
		interrupt()
		equal(t, name, c.shell.reply(request)["ename"], "Interrupted")
	}

	c.control.call("interrupt_request", object{})
	request := c.start("input ?")
	c.stdin.until("input_request")
	c.stdin.send("input_reply", object{"value": "x"})
	equal(t, "cell after an idle interrupt", c.shell.reply(request)["status"], "ok")
}

func TestShutdownDoesNotWaitForAStuckCell(t *testing.T) {
	k := startKernel(t)
	c := k.connect()
	c.start("hang")
	c.iopub.until("execute_input")
	equal(t, "reply", c.control.call("shutdown_request", object{"restart": true}), object{"status": "ok", "restart": true})
	select {
	case <-k.ended:
	case <-time.After(patience):
		t.Fatal("the kernel still runs")
	}
}

func TestInput(t *testing.T) {
	k := startKernel(t)
	c, other := k.connect(), k.connect()

	request := c.start("password Key:")
	equal(t, "request", c.stdin.next().content, object{"prompt": "Key:", "password": true})
	other.stdin.send("input_reply", object{"value": "from another client"})
	other.control.call("kernel_info_request", object{})
	c.stdin.send("input_reply", object{"value": "é"})
	_, outputs := c.finish(request)
	equal(t, "answer", printed(outputs), "got é\n")

	request = c.start("input ?")
	abandoned := c.stdin.next()
	c.control.call("interrupt_request", object{})
	equal(t, "interrupted", c.shell.reply(request)["evalue"], "context canceled")

	request = c.start("input ?")
	c.stdin.next()
	c.stdin.sendFrames(c.stdin.session.Encode(c.stdin.session.New("input_reply", abandoned.Message, object{"value": "stale"})))
	c.stdin.send("input_reply", object{"value": endOfInput})
	equal(t, "Ctrl-D", c.shell.reply(request)["evalue"], "EOF")

	reply := c.shell.call("execute_request", object{"code": "input ?", "allow_stdin": false})
	equal(t, "not allowed", reply["evalue"], eval.ErrNoInput)
}

func TestCursorCountsCodePoints(t *testing.T) {
	c := startKernel(t).connect()
	reply := c.shell.call("complete_request", object{"code": "é😀 ra tail", "cursor_pos": 5})
	equal(t, "completion", []any{reply["matches"], reply["cursor_start"], reply["cursor_end"]}, []any{[]any{"rax"}, 3, 5})
	for cursor, found := range map[int]bool{7: true, 6: false, -4: false, 99: false} {
		reply = c.shell.call("inspect_request", object{"code": "é😀 rate tail", "cursor_pos": cursor})
		equal(t, "found at "+strconv.Itoa(cursor), reply["found"], found)
	}
}

func TestSmallRequests(t *testing.T) {
	k := startKernel(t)
	c := k.connect()
	equal(t, "is_complete", c.shell.call("is_complete_request", object{"code": "if {"}), object{"status": "incomplete", "indent": "\t"})
	equal(t, "comm_info", c.shell.call("comm_info_request", object{}), object{"status": "ok", "comms": object{}})
	closing := c.iopub.outputs(c.shell.send("comm_open", object{"comm_id": "7", "target_name": "none"}))
	equal(t, "comm_open", types(closing), []string{"comm_close"})
	reply, _ := c.run("rate?")
	equal(t, "pager", reply["payload"], []any{object{"source": "page", "start": 0, "data": object{"text/plain": "var rate float64"}}})

	heartbeat := k.dial(zmq4.NewDealer, k.Heartbeat, "")
	heartbeat.sendFrames([][]byte{{}, []byte("ping")})
	equal(t, "heartbeat", heartbeat.nextFrames(), [][]byte{{}, []byte("ping")})
}

func TestHistory(t *testing.T) {
	c := startKernel(t).connect()
	for _, code := range []string{"result 1", "print (a)", "result 1"} {
		c.run(code)
	}
	c.shell.call("execute_request", object{"code": "print unrecorded", "store_history": false})
	for want, query := range map[string]object{
		"[[1 2 [print (a) <nil>]] [1 3 [result 1 1]]]": {"hist_access_type": "tail", "n": 2, "output": true},
		"[[1 2 print (a)]]":                            {"hist_access_type": "range", "session": 0, "start": 2, "stop": 3},
		"[]":                                           {"hist_access_type": "range", "session": -1},
		"[[1 1 result 1] [1 3 result 1]]":              {"hist_access_type": "search", "pattern": "r*t ?"},
		"[[1 2 print (a)] [1 3 result 1]]":             {"hist_access_type": "search", "pattern": "*", "unique": true},
	} {
		equal(t, "history", c.shell.call("history_request", query)["history"], want)
	}
}

func TestOutputAfterItsCell(t *testing.T) {
	c := startKernel(t).connect()
	request := c.start("later late")
	c.shell.reply(request)
	stream := c.iopub.until("stream")
	equal(t, "late output", []any{stream.ParentID, stream.content["text"]}, []any{request.ID, "late"})
}

func TestCharactersSurviveBatching(t *testing.T) {
	c := startKernel(t).connect()
	_, outputs := c.run(`print "a\xf0\x9f"` + "\nsleep 100ms\n" + `print "\x98\x80\xffb\xc3"`)
	equal(t, "text", printed(outputs), "a😀\uFFFDb\uFFFD")
}

func TestAlternatingStreamsAreBatched(t *testing.T) {
	c := startKernel(t).connect()
	began := time.Now()
	_, outputs := c.run(strings.Repeat("print a\nwarn b\n", 5000))
	text := printed(outputs)
	equal(t, "characters", []int{strings.Count(text, "a"), strings.Count(text, "b")}, []int{5000, 5000})
	if allowed := maxRuns * (3 + int(time.Since(began)/batchInterval)); len(outputs) > allowed {
		t.Errorf("%d messages, more than %d", len(outputs), allowed)
	}
}

func TestMillionLines(t *testing.T) {
	_, outputs := startKernel(t).connect().run("lines 1000000")
	n := 0
	for line := range strings.Lines(printed(outputs)) {
		if line != strconv.Itoa(n)+"\n" {
			t.Fatalf("line %d is %q", n, line)
		}
		n++
	}
	equal(t, "lines before idle", n, 1000000)
}

func TestThousandQueuedCells(t *testing.T) {
	c := startKernel(t).connect()
	var requests []*wire.Message
	for i := range 1000 {
		requests = append(requests, c.start("print "+strconv.Itoa(i)))
	}
	for i, request := range requests {
		reply, outputs := c.finish(request)
		equal(t, "count and output", []any{reply["execution_count"], printed(outputs)}, []any{i + 1, i})
	}
}

// The subscription comes only after the cell has ended, which is the worst order that a start can take.
func TestNoFirstOutputIsLostIn200Starts(t *testing.T) {
	for i := range 200 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			k := startKernel(t)
			shell := k.dial(zmq4.NewDealer, k.Shell, "")
			request := shell.send("execute_request", object{"code": "print first"})
			if i%2 == 0 {
				shell.reply(request)
			}
			equal(t, "output", printed(k.dial(zmq4.NewSub, k.IOPub, "").outputs(request)), "first")
		})
	}
}

func TestIPC(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Jupyter has no ipc transport on Windows")
	}
	t.Chdir(t.TempDir())
	k := tryStart(t, wire.Connection{Transport: "ipc", IP: "k", Shell: 1, Control: 2, IOPub: 3, Stdin: 4, Heartbeat: 5})
	if k == nil {
		t.Fatal("the kernel did not start")
	}
	_, outputs := k.connect().run("print unsigned")
	equal(t, "output", printed(outputs), "unsigned")
	k.stop()
	left, err := filepath.Glob("k-*")
	check(t, err)
	equal(t, "socket files left", left, []string{})
}
