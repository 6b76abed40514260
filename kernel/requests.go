package kernel

import (
	"context"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"gradbook/internal/eval"
	"gradbook/internal/version"
	"gradbook/kernel/internal/socket"
	"gradbook/kernel/internal/wire"
)

// A request is an authentic message, and the way back to its sender.
type request struct {
	*wire.Message
	socket *socket.Socket
	peer   *socket.Peer
	doomed bool            // it was waiting behind a cell that failed
	ctx    context.Context // on the shell channel, ends at an interrupt
}

// An object is the content of an outgoing message.
type object = map[string]any

// A handler returns the content of its reply, or nil for a message that takes none.
type handler func(*kernel, *request) (object, error)

var controlHandlers = map[string]handler{
	"kernel_info_request": (*kernel).kernelInfo,
	"interrupt_request":   (*kernel).interruptRequest,
	"shutdown_request":    (*kernel).shutdown,
}

var shellHandlers = map[string]handler{
	"kernel_info_request": (*kernel).kernelInfo,
	"execute_request":     (*kernel).execute,
	"complete_request":    (*kernel).complete,
	"inspect_request":     (*kernel).inspect,
	"is_complete_request": (*kernel).isComplete,
	"history_request":     (*kernel).historyRequest,
	"comm_info_request":   (*kernel).commInfo,
	"comm_open":           (*kernel).commOpen,
	"comm_msg":            (*kernel).ignore,
	"comm_close":          (*kernel).ignore,
	"shutdown_request":    (*kernel).shutdown, // Clients older than 5.4 send it here.
}

// handle answers one request, between a busy and an idle status.
func (k *kernel) handle(r *request, handlers map[string]handler) {
	serve, known := handlers[r.Type]
	if !known {
		k.log.printf("ignored a message of the unknown type %q", r.Type)
		serve = (*kernel).ignore
	}
	if r.socket == k.shell {
		k.out.publisher.AwaitNewcomers()
		// A client may interrupt as soon as it sees the busy status.
		ctx, done := k.interruptible()
		defer done()
		r.ctx = ctx
	}
	k.out.status(r.Message, "busy")

	var content object
	var err error
	if bug := eval.Guard(func() { content, err = serve(k, r) }); bug != nil {
		content = failure(bug)
	} else if err != nil {
		content = failure(&eval.Error{Name: "BadRequest", Value: r.Type + ": " + err.Error()})
	}
	if name, isRequest := strings.CutSuffix(r.Type, "_request"); isRequest && content != nil {
		if r.Type == "execute_request" {
			content["execution_count"] = k.count
		}
		r.socket.Send(r.peer, k.session.Encode(k.session.New(name+"_reply", r.Message, content), r.Envelope...))
	}
	k.out.status(r.Message, "idle")
	if r.Type == "shutdown_request" && err == nil {
		k.stop()
	}
}

func errorContent(err *eval.Error) object {
	return object{"ename": err.Name, "evalue": err.Value, "traceback": err.Lines()}
}

func failure(err *eval.Error) object {
	content := errorContent(err)
	content["status"] = "error"
	return content
}

func (k *kernel) ignore(*request) (object, error) { return nil, nil }

func (k *kernel) kernelInfo(*request) (object, error) {
	<-k.started
	return object{
		"status":                 "ok",
		"protocol_version":       wire.Version,
		"implementation":         "gradbook",
		"implementation_version": version.Number,
		"language_info":          k.language,
		"banner":                 k.banner,
		"debugger":               false,
		"help_links":             []object{},
	}, nil
}

func (k *kernel) interruptRequest(*request) (object, error) {
	k.interrupt()
	return object{"status": "ok"}, nil
}

func (k *kernel) shutdown(r *request) (object, error) {
	var q struct{ Restart bool }
	if err := json.Unmarshal(r.Content, &q); err != nil {
		return nil, err
	}
	content := object{"status": "ok", "restart": q.Restart}
	k.out.publish(r.Message, "shutdown_reply", content) // Other clients learn of it this way.
	return content, nil
}

func (k *kernel) commInfo(*request) (object, error) {
	return object{"status": "ok", "comms": object{}}, nil
}

// commOpen closes the comm at once, as the protocol asks of a kernel that does not know the target.
func (k *kernel) commOpen(r *request) (object, error) {
	var q struct {
		ID string `json:"comm_id"`
	}
	if err := json.Unmarshal(r.Content, &q); err != nil {
		return nil, err
	}
	k.out.publish(r.Message, "comm_close", object{"comm_id": q.ID, "data": object{}})
	return nil, nil
}

// codeAtCursor reads a request's code and cursor. The protocol counts code points; evaluators count bytes.
func codeAtCursor(r *request) (code string, cursor int, err error) {
	var q struct {
		Code   string
		Cursor *int `json:"cursor_pos"`
	}
	if err := json.Unmarshal(r.Content, &q); err != nil {
		return "", 0, err
	}
	if q.Cursor != nil {
		points := 0
		for offset := range q.Code {
			if points >= *q.Cursor {
				return q.Code, offset, nil
			}
			points++
		}
	}
	return q.Code, len(q.Code), nil
}

func codePoints(code string, offset int) int {
	return utf8.RuneCountInString(code[:min(max(offset, 0), len(code))])
}

func (k *kernel) complete(r *request) (object, error) {
	code, cursor, err := codeAtCursor(r)
	if err != nil {
		return nil, err
	}
	completion := k.evaluator.Complete(code, cursor)
	if len(completion.Matches) == 0 {
		completion.Start, completion.End = cursor, cursor
	}
	start, end := codePoints(code, completion.Start), codePoints(code, completion.End)
	matches, details := []string{}, []object{}
	for _, match := range completion.Matches {
		matches = append(matches, match.Text)
		details = append(details, object{
			"text": match.Text, "type": match.Kind, "signature": match.Signature, "start": start, "end": end,
		})
	}
	return object{
		"status": "ok", "matches": matches, "cursor_start": start, "cursor_end": end,
		"metadata": object{"_jupyter_types_experimental": details}, // JupyterLab draws its icons from this.
	}, nil
}

func (k *kernel) inspect(r *request) (object, error) {
	code, cursor, err := codeAtCursor(r)
	if err != nil {
		return nil, err
	}
	data := k.evaluator.Inspect(code, cursor)
	return object{"status": "ok", "found": len(data) > 0, "data": eval.Encode(data), "metadata": object{}}, nil
}

func (k *kernel) isComplete(r *request) (object, error) {
	var q struct{ Code string }
	if err := json.Unmarshal(r.Content, &q); err != nil {
		return nil, err
	}
	if eval.HelpSubject(q.Code) != "" {
		return object{"status": eval.Complete}, nil
	}
	status, indent := k.evaluator.IsComplete(q.Code)
	if status == eval.Incomplete {
		return object{"status": status, "indent": indent}, nil
	}
	return object{"status": status}, nil
}
