package brokers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"
)

// Table plays the scenes on JetStream, with a plain consumer and with this library, all side by
// side. It returns a table in Markdown. length is that of the faults which could last for any time.
// If ctx ends, it returns without waiting for the scenes, so the process should exit.
func Table(ctx context.Context, length time.Duration, log io.Writer) (string, error) {
	backlog := int(length.Seconds() * 50)
	scenes := []Scene{
		Outage(2 * time.Second), SilentOutage(length), BrokerRestart(), RollingRestart(),
		BrokenReplica(length), DeadConsumer(length), Backlog(backlog, 0), Backlog(backlog, 100),
	}
	styles := []Style{Plain, Pulling}
	results, errs := make([]Result, len(scenes)*len(styles)), make([]error, len(scenes)*len(styles))
	var running sync.WaitGroup
	for i := range results {
		running.Go(func() { results[i], errs[i] = playCell(ctx, scenes[i/len(styles)], styles[i%len(styles)], log) })
	}
	ended := make(chan struct{})
	go func() {
		running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	if err := errors.Join(errs...); err != nil {
		return "", err
	}

	var table strings.Builder
	table.WriteString("| Fault | plain consumer | this library |\n|---|---|---|\n")
	for i, scene := range scenes {
		fmt.Fprintf(&table, "| %s | %s | %s |\n", scene.Title, results[2*i].cell(), results[2*i+1].cell())
	}
	return table.String(), nil
}

func playCell(ctx context.Context, scene Scene, style Style, log io.Writer) (Result, error) {
	limits := Limits{Deliveries: 5, Deadline: 30 * time.Second}
	ports := func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") }
	broker, err := StartJetStream(ctx, ports, style, limits)
	if err != nil {
		return Result{}, err
	}
	defer broker.Close()
	stage := Stage{Broker: broker, Limits: limits, Ports: ports, Log: log, Plain: style == Plain, Variables: map[string]string{}}
	return stage.Play(scene)
}

func (r Result) cell() string {
	text := fmt.Sprintf("%d of %d lost, %d extra calls", r.Lost, r.Good, r.Calls-(r.Good-r.Lost))
	if r.ShownAfter > 0 {
		text += fmt.Sprintf(", shows in %.1f s", r.ShownAfter.Seconds())
	}
	if r.Throughput > 0 {
		text += fmt.Sprintf(", %.0f good a second", r.Throughput)
	}
	return text
}
