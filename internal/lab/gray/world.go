package gray

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
)

// A World is a network, and a way to run replicas in it.
type World interface {
	// Listen opens a new address.
	Listen() (net.Listener, error)

	Dial(ctx context.Context, addr string) (net.Conn, error)

	// Start runs a replica, which takes over the listeners.
	Start(spec Spec, column Column, listeners []net.Listener) (Process, error)
}

// A Process is a replica that has been started.
type Process interface {
	SetFault(Fault)

	// Terminate begins a graceful shutdown.
	Terminate()

	// Kill ends it as soon as the world can.
	Kill()

	// Wait returns when it has ended. It is called once.
	Wait() error
}

// A DialFunc opens a connection.
type DialFunc func(ctx context.Context, addr string) (net.Conn, error)

func (d DialFunc) forHTTP(ctx context.Context, _, addr string) (net.Conn, error) { return d(ctx, addr) }

// specVariable holds the Spec of a process that is to be a replica.
const specVariable = "GRAY_REPLICA"

// Loopback is the world of real sockets. Each replica is a further process of this program,
// which must therefore begin with [RunIfReplica].
type Loopback struct {
	Log io.Writer // This gets the replicas' logs. Nil means nothing does.
}

// Listen opens a free port on loopback.
func (Loopback) Listen() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }

// Dial connects over TCP.
func (Loopback) Dial(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// Start runs a process, which reads its faults from its standard input.
func (l Loopback) Start(spec Spec, _ Column, listeners []net.Listener) (Process, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program)
	cmd.Env = []string{specVariable + "=" + string(encoded), "GOMAXPROCS=1"}
	cmd.Stderr = l.Log
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return child{cmd, json.NewEncoder(input)}, startWith(cmd, listeners)
}

// startWith hands the listeners to a new process, as its descriptors from 3 on. So no port is
// ever free for another cell to take.
func startWith(cmd *exec.Cmd, listeners []net.Listener) error {
	for _, listener := range listeners {
		defer listener.Close()
		tcp, isTCP := listener.(*net.TCPListener)
		if !isTCP {
			return fmt.Errorf("%s needs real sockets", cmd.Path)
		}
		file, err := tcp.File()
		if err != nil {
			return err
		}
		defer file.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	return cmd.Start()
}

// A child's methods can fail only if it has ended, which Wait reports.
type child struct {
	cmd    *exec.Cmd
	faults *json.Encoder
}

func (c child) SetFault(fault Fault) { _ = c.faults.Encode(fault) }
func (c child) Terminate()           { _ = c.cmd.Process.Signal(syscall.SIGTERM) }
func (c child) Kill()                { _ = c.cmd.Process.Kill() }
func (c child) Wait() error          { return c.cmd.Wait() }

// RunIfReplica serves and exits if [Loopback] has started this process. Otherwise it does nothing.
func RunIfReplica(columns []Column) {
	encoded := os.Getenv(specVariable)
	if encoded == "" {
		return
	}
	if err := runReplica(encoded, columns); err != nil {
		fmt.Fprintln(os.Stderr, "replica:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runReplica(encoded string, columns []Column) error {
	faults := make(chan Fault)
	r := Replica{Dial: Loopback{}.Dial, Faults: faults}
	if err := json.Unmarshal([]byte(encoded), &r.Spec); err != nil {
		return err
	}
	i := slices.IndexFunc(columns, func(c Column) bool { return c.Name == r.Spec.Column })
	if i < 0 {
		return errors.New("there is no column " + r.Spec.Column)
	}
	r.Column = columns[i]
	r.Logger = slog.Default().With("replica", r.Spec.Name)
	for i, addr := range r.Spec.Addrs {
		file := os.NewFile(uintptr(3+i), addr)
		listener, err := net.FileListener(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		r.Listeners = append(r.Listeners, listener)
	}
	go func() {
		for input := json.NewDecoder(os.Stdin); ; {
			var fault Fault
			if input.Decode(&fault) != nil {
				os.Exit(1) // The benchmark has died, and must leave no orphan.
			}
			faults <- fault
		}
	}()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return r.Run(ctx)
}
