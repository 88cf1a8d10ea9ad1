package systemd

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/logqueue"
)

const retryInterval = 100 * time.Millisecond

// farewell is sent only as the process ends: after STOPPING=1, systemd sends no signal.
// It also disarms the watchdog, which each feed since the signal has armed again.
const farewell = "STOPPING=1\nWATCHDOG_USEC=0\nSTATUS=Stopping"

// A notifier keeps what is true apart from what systemd has been told, so that
// nothing is lost with a message that could not be sent, and nothing piles up.
type notifier struct {
	reg  *health.Registry
	unit unit
	log  logqueue.Queue

	wasReady bool // The registry has been ready at some time.
	status   string
	feedDue  bool

	toldReady  bool
	toldStatus string

	failing bool // the last attempt to send failed
}

func (n *notifier) run(ctx context.Context, events <-chan health.Event, statuses <-chan string) {
	var feed, retry <-chan time.Time
	if n.unit.feedEvery > 0 {
		ticker := time.NewTicker(n.unit.feedEvery)
		defer ticker.Stop()
		feed = ticker.C
		n.feedDue = true
	}
	for {
		select {
		case event, open := <-events:
			n.wasReady = n.wasReady || event.Ready
			if !open {
				events = nil // the process may have work to finish after Close, so keep feeding
			}
		case n.status = <-statuses:
		case <-feed:
			n.feedDue = true
		case <-retry:
		case <-ctx.Done():
			n.wasReady = n.wasReady || n.reg.IsReady()
			catchUpErr := n.catchUp()
			farewellErr := n.unit.send(farewell)
			n.logTrouble(cmp.Or(catchUpErr, farewellErr))
			return
		}
		n.logTrouble(n.catchUp())
		if n.failing {
			retry = time.After(retryInterval)
		}
	}
}

// catchUp sends what systemd has yet to hear, the most urgent first.
func (n *notifier) catchUp() error {
	// A feed that falls due while the process is not live stays due. It goes out
	// on recovery, since the next tick would be too late.
	if n.feedDue && n.reg.IsLive() {
		if err := n.unit.send("WATCHDOG=1"); err != nil {
			return err
		}
		n.feedDue = false
	}
	if n.wasReady && !n.toldReady {
		if err := n.unit.send("READY=1"); err != nil {
			return err
		}
		n.toldReady = true
	}
	if n.status != n.toldStatus {
		if err := n.unit.send("STATUS=" + n.status); err != nil {
			return err
		}
		n.toldStatus = n.status
	}
	return nil
}

// logTrouble logs the beginning and the end of trouble with the socket.
func (n *notifier) logTrouble(err error) {
	switch {
	case err != nil && !n.failing:
		n.log.Add(slog.LevelWarn, "health cannot notify systemd: its socket is full or gone", err)
	case err == nil && n.failing:
		n.log.Add(slog.LevelInfo, "health has caught up with notifying systemd", nil)
	}
	n.failing = err != nil
}
