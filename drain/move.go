package drain

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// This file moves clients while the process goes on running. A balancer of connections, such as
// kube-proxy, leaves open ones alone when a replica turns unready, and gives none of them to a
// replica that turns ready. So the replica itself tells its clients to reconnect.

const (
	// lookEvery is how often readiness and the peers' advice are read.
	lookEvery = 250 * time.Millisecond

	// adviceLimit is the longest wait for that advice.
	adviceLimit = 3 * time.Second

	// kubeletFailures is how many failed probes a kubelet needs by default before it takes a pod
	// out, and kubeletLag is how long that news then takes to reach the balancers.
	kubeletFailures = 3
	kubeletLag      = 2 * time.Second

	// stuckAnswer is how long an HTTP/2 client may go on sending after an answer was to send it away.
	stuckAnswer = 2 * time.Second
)

// An urgency says how a client is to be sent away.
type urgency uint8

const (
	// stay means that it is not.
	stay urgency = iota

	// gently means only in a way that costs no request.
	gently

	// byForce means in any way, since its requests fail here.
	byForce
)

// An order says which clients are to reconnect. It never changes.
type order struct {
	// Any client that has connected later has asked for this very replica, or has been placed afresh.
	acceptedBefore time.Time

	// Each client's turn comes at a random time within spread after from.
	from   time.Time
	spread time.Duration

	urgency urgency
}

// of returns how the order applies to a client now. A nil order applies to none.
func (o *order) of(c *Client, now time.Time) urgency {
	if o == nil || !c.accepted.Before(o.acceptedBefore) {
		return stay
	}
	if turn := o.from.Add(time.Duration(c.turn * float64(o.spread))); now.Before(turn) {
		return stay
	}
	return o.urgency
}

// A mover decides which clients are to reconnect. It has a timer, but no goroutine.
type mover struct {
	d     *Drainer
	start sync.Once

	order    atomic.Pointer[order] // It is nil while all may stay.
	watching atomic.Bool           // There is an order, or may soon be, so requests are worth a look.
	wasReady atomic.Bool

	kubeletProbes atomic.Int32 // A kubelet has asked for readiness this often since the replica left.

	// Only look uses the rest.
	leftAt       time.Time // It is zero while the replica is ready.
	sentAwayAt   time.Time // Those who had connected by then are sent away. It may be zero.
	kubeletKnows time.Time // This is when a slow kubelet has taken the pod out. It may be zero.
	sharing      *order    // This is the latest order for a replica that has arrived.
}

// noteClient starts the mover at the first connection.
func (m *mover) noteClient() {
	if m.d.reg.IsReady() {
		m.wasReady.Store(true)
	}
	m.start.Do(func() { time.AfterFunc(lookEvery, m.look) })
}

// look brings the order up to date, and carries out what needs no request. Shutdown has its own way.
func (m *mover) look() {
	if m.d.reg.IsClosed() || m.d.HasBegun() {
		m.order.Store(nil)
		return
	}
	defer time.AfterFunc(lookEvery, m.look)

	var next *order
	if m.d.reg.IsReady() {
		m.wasReady.Store(true)
		m.leftAt, m.sentAwayAt, m.kubeletKnows = time.Time{}, time.Time{}, time.Time{}
		next = m.orderWhileReady()
	} else if m.wasReady.Load() {
		next = m.orderWhileOut()
	}
	m.order.Store(next)
	m.watching.Store(next != nil || !m.leftAt.IsZero())
	if next != nil {
		m.d.clients.carryOut(next)
	}
}

func (m *mover) advice() health.Advice {
	ctx, cancel := context.WithTimeout(context.Background(), adviceLimit)
	defer cancel()
	return m.d.reg.Advice(ctx)
}

// orderWhileOut sends every client away, once the balancers have had time to notice, and only
// if the clients have somewhere to go. When all are out, an open connection is the last thing that works.
func (m *mover) orderWhileOut() *order {
	if m.leftAt.IsZero() {
		m.leftAt = time.Now()
		m.kubeletProbes.Store(0)
		m.sharing = nil
	}
	if time.Since(m.leftAt) < m.d.cfg.Delay {
		return nil
	}
	var advice health.Advice
	if !m.d.reg.IsInMaintenance() {
		advice = m.advice()
		if !advice.Elsewhere || m.d.reg.IsReady() {
			return nil
		}
	}

	now := time.Now()
	if m.sentAwayAt.IsZero() {
		m.sentAwayAt = now
		m.d.log.Add(slog.LevelInfo, "health drain: the replica has left, so its clients are told to reconnect", nil,
			"requests_fail", advice.Failing)
	}
	m.allowForSlowKubelet(now)
	next := &order{acceptedBefore: m.sentAwayAt, urgency: gently}
	if advice.Failing {
		next.urgency = byForce
	}
	return next
}

// allowForSlowKubelet sends the clients away a second time if a kubelet probes so seldom that the pod was
// still in its Service when the clients were sent away. Some of them will have come back.
func (m *mover) allowForSlowKubelet(now time.Time) {
	if m.kubeletKnows.IsZero() && m.kubeletProbes.Load() >= kubeletFailures {
		m.kubeletKnows = now.Add(kubeletLag)
	}
	wasTooSoon := m.kubeletKnows.After(m.sentAwayAt.Add(2 * kubeletLag))
	if wasTooSoon && !now.Before(m.kubeletKnows) {
		m.sentAwayAt = now
	}
}

// orderWhileReady gives a replica that has arrived its chance of some clients: each of ours
// reconnects once, at a random time. One such order runs to its end before the next begins,
// unless that is in more of a hurry.
func (m *mover) orderWhileReady() *order {
	advice, now := m.advice(), time.Now()
	last := m.sharing
	isNews := !advice.Arrival.IsZero() && (last == nil || advice.Arrival.After(last.acceptedBefore))
	isBusy := last != nil && now.Before(last.from.Add(last.spread)) && advice.Within >= last.spread
	if isNews && !isBusy {
		from := advice.Arrival.Add(m.d.cfg.Delay)
		if from.Before(now) {
			from = now
		}
		m.sharing = &order{acceptedBefore: advice.Arrival, from: from, spread: advice.Within, urgency: gently}
	}
	// An HTTP client hears of the order only with an answer, so that stands for a while longer.
	if m.sharing == nil || now.After(m.sharing.from.Add(m.sharing.spread+time.Minute)) {
		return nil
	}
	return m.sharing
}

// carryOut tells the clients of other protocols. If requests fail here, it also closes the idle
// HTTP connections, each of which would lose one more request before it heard.
func (l *clientList) carryOut(o *order) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.others {
		if how := o.of(c, now); how > c.told {
			c.told = how
			checkkit.Go(func() error {
				c.sendAway(how == byForce)
				return nil
			}, func(error) {})
		}
	}
	for conn, c := range l.web {
		isUnused := c.state == http.StateIdle || c.state == http.StateNew
		if isUnused && c.told < byForce && o.of(c, now) == byForce {
			c.told = byForce
			hangUp(conn)
		}
	}
}

// moveClient has the answer to a request send its client away, if the order says so. It reports
// whether it has answered the request itself.
func (m *mover) moveClient(w http.ResponseWriter, req *http.Request, kind requestKind) (answered bool) {
	if strings.HasPrefix(req.UserAgent(), "kube-probe/") && strings.Contains(req.URL.Path, "ready") {
		m.kubeletProbes.Add(1)
	}
	c := m.d.clients.of(req)
	if c == nil || kind.upgrade {
		return false
	}
	// In HTTP/2 the header becomes a GOAWAY, which refuses the requests that are on their way. A
	// client cannot always send such a request's body again. gRPC's can.
	if req.ProtoMajor >= 2 && req.ContentLength != 0 && !kind.grpc {
		c.sendsBody.Store(true)
	}
	now := time.Now()
	how := m.order.Load().of(c, now)
	if how == stay || how == gently && c.sendsBody.Load() {
		return false
	}
	w.Header().Set("Connection", "close")

	// The header leaves only with an answer. If the handlers hang, one request pays for the others.
	c.toldAt.CompareAndSwap(nil, &now)
	if how == byForce && now.Sub(*c.toldAt.Load()) >= stuckAnswer && !m.d.IsProbe(req) {
		http.Error(w, "this replica has left: reconnect", http.StatusServiceUnavailable)
		return true
	}
	return false
}
