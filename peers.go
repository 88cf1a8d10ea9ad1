package health

import (
	"context"
	"time"
)

// Readiness steers only new connections, so a replica that has left must also send away the
// clients that it has. Package drain does that, and package witness knows whether they have
// anywhere to go. This file is where the two meet.

// Peers are the other replicas of a service, as far as moving clients needs to know them.
type Peers interface {
	// Advise may ask the other replicas, and returns when ctx ends at the latest.
	Advise(ctx context.Context) Advice
}

// Advice says what should become of a replica's open connections.
type Advice struct {
	// Elsewhere says that another replica is known to be ready. It is set only while this one is not.
	Elsewhere bool

	// Failing says that requests fail here, so that a client has little to lose by moving.
	Failing bool

	// Arrival is when another replica last turned ready and asked for a share of the clients, and
	// Within is how soon it wants them. They are zero if none has.
	Arrival time.Time
	Within  time.Duration
}

// SetPeers tells the registry of the other replicas. witness.NewFleet calls it.
func (r *Registry) SetPeers(peers Peers) { r.peers.Store(&peers) }

// Advice returns that of the registry's [Peers], or the zero value if it has none. It gives up at Close.
func (r *Registry) Advice(ctx context.Context) Advice {
	peers := r.peers.Load()
	if peers == nil || *peers == nil {
		return Advice{}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.lifetime, cancel)()
	return (*peers).Advise(ctx)
}
