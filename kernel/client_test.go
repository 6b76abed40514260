package kernel

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/google/uuid"

	"gradbook/internal/eval"
	"gradbook/internal/eval/evaltest"
	"gradbook/kernel/internal/wire"
)

// Only a test that is failing waits this long.
const patience = time.Minute

// A testKernel runs in the test's process, on loopback ports of its own.
type testKernel struct {
	wire.Connection
	t          *testing.T
	interrupts chan os.Signal
	stop       func()
	ended      chan struct{}
}

func startKernel(t *testing.T) *testKernel {
	t.Helper()
	for range 5 { // Another process may take a port before the kernel binds it.
		if k := tryStart(t, freePorts(t)); k != nil {
			return k
		}
	}
	t.Fatal("the kernel did not start")
	return nil
}

func freePorts(t *testing.T) wire.Connection {
	c := wire.Connection{Transport: "tcp", IP: "127.0.0.1", Key: uuid.NewString(), Scheme: "hmac-sha256"}
	for _, port := range []*int{&c.Shell, &c.Control, &c.IOPub, &c.Stdin, &c.Heartbeat} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer listener.Close()
		*port = listener.Addr().(*net.TCPAddr).Port
	}
	return c
}

func tryStart(t *testing.T, c wire.Connection) *testKernel {
	file := filepath.Join(t.TempDir(), "kernel.json")
	text, err := json.Marshal(c)
	check(t, err)
	check(t, os.WriteFile(file, text, 0o600))

	ctx, cancel := context.WithCancel(context.Background())
	k := &testKernel{Connection: c, t: t, interrupts: make(chan os.Signal, 1), ended: make(chan struct{})}
	k.stop = func() {
		cancel()
		<-k.ended
	}
	t.Cleanup(k.stop)
	bound := make(chan struct{})
	config := Config{ConnectionFile: file, Language: eval.Language{Name: "test"}, Interrupts: k.interrupts}
	config.Start = func(sink eval.Sink) (eval.Evaluator, error) {
		close(bound)
		return evaltest.Start(sink)
	}
	go func() {
		defer close(k.ended)
		if err := Run(ctx, config); err != nil {
			t.Log(err)
		}
	}()
	select {
	case <-bound:
		return k
	case <-k.ended:
		return nil
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// A channel is a client's socket, with what has arrived on it.
type channel struct {
	zmq4.Socket
	t        *testing.T
	session  *wire.Session
	incoming chan [][]byte
}

type received struct {
	*wire.Message
	content map[string]any
}

func (k *testKernel) dial(newSocket func(context.Context, ...zmq4.Option) zmq4.Socket, port int, identity string) *channel {
	s := newSocket(context.Background(), zmq4.WithID([]byte(identity)), zmq4.WithLogger(log.New(io.Discard, "", 0)))
	k.t.Cleanup(func() { s.Close() })
	if s.Type() == zmq4.Sub {
		check(k.t, s.SetOption(zmq4.OptionSubscribe, ""))
	}
	_, address := k.Address(port)
	check(k.t, s.Dial(k.Transport+"://"+address))
	c := &channel{Socket: s, t: k.t, session: wire.NewSession(k.Connection), incoming: make(chan [][]byte, 10000)}
	go func() {
		for {
			message, err := s.Recv()
			if err != nil {
				return
			}
			c.incoming <- message.Frames
		}
	}()
	return c
}

func (c *channel) sendFrames(frames [][]byte) {
	check(c.t, c.SendMulti(zmq4.NewMsgFrom(frames...)))
}

func (c *channel) send(msgType string, content object) *wire.Message {
	m := c.session.New(msgType, nil, content)
	c.sendFrames(c.session.Encode(m))
	return m
}

func (c *channel) nextFrames() [][]byte {
	c.t.Helper()
	select {
	case frames := <-c.incoming:
		return frames
	case <-time.After(patience):
		c.t.Fatal("no message arrived")
		return nil
	}
}

func (c *channel) next() received {
	c.t.Helper()
	m, err := c.session.Decode(c.nextFrames())
	check(c.t, err)
	r := received{Message: m}
	check(c.t, json.Unmarshal(m.Content, &r.content))
	return r
}

// reply returns the content of the next message, which must answer request.
func (c *channel) reply(request *wire.Message) map[string]any {
	c.t.Helper()
	r := c.next()
	if want := strings.TrimSuffix(request.Type, "request") + "reply"; r.ParentID != request.ID || r.Type != want {
		c.t.Fatalf("got %s %s, want the %s to %s", r.Type, r.Content, want, request.Content)
	}
	return r.content
}

func (c *channel) call(msgType string, content object) map[string]any {
	c.t.Helper()
	return c.reply(c.send(msgType, content))
}

// until returns the next message of a type.
func (c *channel) until(msgType string) received {
	c.t.Helper()
	for {
		if r := c.next(); r.Type == msgType {
			return r
		}
	}
}

// outputs returns what was published for a request, between its busy and idle statuses.
func (c *channel) outputs(request *wire.Message) (outputs []received) {
	c.t.Helper()
	for busy := false; ; {
		r := c.next()
		switch {
		case r.ParentID != request.ID:
		case r.content["execution_state"] == "busy":
			busy = true
		case !busy:
			c.t.Fatalf("%s came before the busy status", r.Type)
		case r.content["execution_state"] == "idle":
			return outputs
		default:
			outputs = append(outputs, r)
		}
	}
}

func printed(outputs []received) string {
	var text strings.Builder
	for _, r := range outputs {
		if r.Type == "stream" {
			text.WriteString(r.content["text"].(string))
		}
	}
	return text.String()
}

func types(outputs []received) (names []string) {
	for _, r := range outputs {
		names = append(names, r.Type)
	}
	return names
}

type client struct{ shell, control, stdin, iopub *channel }

func (k *testKernel) connect() *client {
	identity := uuid.NewString()
	c := &client{
		iopub:   k.dial(zmq4.NewSub, k.IOPub, ""),
		shell:   k.dial(zmq4.NewDealer, k.Shell, identity),
		control: k.dial(zmq4.NewDealer, k.Control, identity),
		stdin:   k.dial(zmq4.NewDealer, k.Stdin, identity),
	}
	equal(k.t, "first message on iopub", c.iopub.next().Type, "iopub_welcome")
	return c
}

func (c *client) start(code string) *wire.Message {
	return c.shell.send("execute_request", object{"code": code, "allow_stdin": true})
}

func (c *client) finish(request *wire.Message) (reply map[string]any, outputs []received) {
	c.shell.t.Helper()
	outputs = c.iopub.outputs(request)
	return c.shell.reply(request), outputs
}

func (c *client) run(code string) (reply map[string]any, outputs []received) {
	c.shell.t.Helper()
	return c.finish(c.start(code))
}
