// Package kernel speaks the Jupyter messaging protocol, version 5.4, on behalf of an evaluator.
//
// Requests on the shell channel are answered one at a time and in order. The control channel and the heartbeat
// answer at once, even while a cell runs.
//
// It is a part of the gradbook command, not an API: any release may change it.
package kernel

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"gradbook/internal/eval"
	"gradbook/kernel/internal/socket"
	"gradbook/kernel/internal/wire"
)

// Config says where a kernel listens and what it runs.
type Config struct {
	ConnectionFile string           // written by the client that starts the kernel
	Start          eval.Start       // makes the evaluator
	Language       eval.Language    // describes the evaluator's language to clients
	Interrupts     <-chan os.Signal // each value interrupts the running cell; may be nil
	Log            io.Writer        // for rejected messages and dropped clients; may be nil
}

const (
	// Past this many waiting requests, a client's further ones wait in its own socket.
	maxWaiting = 1 << 14

	// How long a shutdown waits for the running cell to obey its interrupt.
	shutdownGrace = time.Second
)

type kernel struct {
	language eval.Language
	session  *wire.Session
	log      *logger
	stop     context.CancelFunc

	shell, control, stdin, heartbeat, iopub *socket.Socket

	out     *output
	waiting chan *request

	started   chan struct{} // closed once evaluator and banner are set
	evaluator eval.Evaluator
	banner    string

	// Only the shell goroutine uses these.
	count   int
	history history
	doomed  int // how many of the waiting requests were sent before the last failure was known

	mu         sync.Mutex
	cancelCell context.CancelFunc // nil between cells
}

// Run serves clients until one asks for a shutdown, ctx ends, or the process that Jupyter names as the parent dies.
func Run(ctx context.Context, config Config) error {
	connection, err := wire.ReadConnection(config.ConnectionFile)
	if err != nil {
		return err
	}
	k := &kernel{
		language: config.Language,
		session:  wire.NewSession(connection),
		log:      &logger{w: config.Log},
		waiting:  make(chan *request, maxWaiting),
		started:  make(chan struct{}),
	}
	defer k.closeSockets()
	if err := k.listen(connection); err != nil {
		return err
	}
	ctx, k.stop = context.WithCancel(ctx)
	defer k.stop()
	k.out = newOutput(k.session, k.iopub, k.stdin)
	k.out.status(nil, "starting")

	go k.echoHeartbeats()
	go k.receive(k.control, func(r *request) { k.handle(r, controlHandlers) })
	go k.receive(k.stdin, k.out.answer)
	go k.receive(k.shell, func(r *request) {
		select {
		case k.waiting <- r:
		case <-ctx.Done():
		}
	})
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		k.serveShell(ctx, config.Start)
	}()

	k.awaitStop(ctx, config.Interrupts)
	k.interrupt()
	select {
	case <-finished:
	case <-time.After(shutdownGrace):
	}
	k.out.flush()
	return nil
}

func (k *kernel) awaitStop(ctx context.Context, interrupts <-chan os.Signal) {
	orphaned := watchParent(ctx, os.Getenv("JPY_PARENT_PID"))
	for {
		select {
		case <-interrupts:
			k.interrupt()
		case <-orphaned:
			k.log.printf("the parent process has ended; shutting down")
			k.stop()
			return
		case <-ctx.Done():
			return
		}
	}
}

func (k *kernel) listen(c wire.Connection) error {
	for _, channel := range []struct {
		name string
		into **socket.Socket
		kind socket.Kind
		port int
	}{
		{"iopub", &k.iopub, socket.XPub, c.IOPub},
		{"stdin", &k.stdin, socket.Router, c.Stdin},
		{"shell", &k.shell, socket.Router, c.Shell},
		{"control", &k.control, socket.Router, c.Control},
		{"heartbeat", &k.heartbeat, socket.Rep, c.Heartbeat},
	} {
		limits := socket.DefaultLimits()
		if channel.kind != socket.Router {
			limits.Message = 64 << 10 // These take only topics and pings, and neither is signed.
		}
		network, address := c.Address(channel.port)
		s, err := socket.Listen(channel.kind, network, address, limits, k.log.printf)
		if err != nil {
			return fmt.Errorf("%s channel: %w", channel.name, err)
		}
		*channel.into = s
	}
	return nil
}

func (k *kernel) closeSockets() {
	var closing sync.WaitGroup
	for _, s := range []*socket.Socket{k.shell, k.control, k.stdin, k.heartbeat, k.iopub} {
		if s != nil {
			closing.Go(func() { s.Close() })
		}
	}
	closing.Wait()
}

func (k *kernel) echoHeartbeats() {
	for {
		peer, frames, err := k.heartbeat.Receive()
		if err != nil {
			return
		}
		k.heartbeat.Send(peer, frames)
	}
}

// receive passes each authentic message of a socket to deliver, until the socket closes.
func (k *kernel) receive(s *socket.Socket, deliver func(*request)) {
	for {
		peer, frames, err := s.Receive()
		if err != nil {
			return
		}
		message, err := k.session.Decode(frames)
		if err != nil {
			k.log.printf("ignored a message to %s: %v", s.Addr(), err)
			continue
		}
		deliver(&request{Message: message, socket: s, peer: peer})
	}
}

// serveShell starts the evaluator, after the sockets are bound so that clients connect meanwhile, and owns it.
func (k *kernel) serveShell(ctx context.Context, start eval.Start) {
	evaluator, err := start(k.out)
	if err != nil {
		k.log.printf("%v", err)
		evaluator = eval.Broken(err)
	}
	k.evaluator, k.banner = evaluator, evaluator.Info().Banner
	close(k.started)
	defer evaluator.Close()
	for ctx.Err() == nil {
		select {
		case r := <-k.waiting:
			if k.doomed > 0 {
				k.doomed--
				r.doomed = true
			}
			k.handle(r, shellHandlers)
		case <-ctx.Done():
		}
	}
}

// interruptible returns a context that an interrupt cancels until done is called, and nothing cancels afterwards.
func (k *kernel) interruptible() (ctx context.Context, done func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	ctx, k.cancelCell = context.WithCancel(context.Background())
	return ctx, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.cancelCell = nil
	}
}

func (k *kernel) interrupt() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.cancelCell != nil {
		k.cancelCell()
	}
}

// A logger writes a bounded number of lines, so that a hostile client cannot fill the log or block on it.
type logger struct {
	mu    sync.Mutex
	w     io.Writer
	lines int
}

const maxLogLines = 100

func (l *logger) printf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.w == nil || l.lines >= maxLogLines {
		return
	}
	fmt.Fprintf(l.w, "gradbook: %.300s\n", fmt.Sprintf(format, args...))
	if l.lines++; l.lines == maxLogLines {
		fmt.Fprintln(l.w, "gradbook: further warnings are not logged")
	}
}
