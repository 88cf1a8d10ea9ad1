// Package backends is the caller's side of readiness: it says which upstream
// addresses may get traffic.
//
// Feed a [Set] the ready and not-ready addresses; kube.Endpoints, in the module
// kube, does so from a Service's EndpointSlices. An address that Kubernetes calls
// ready is used at once: probing it again would only delay the first request. One
// that is not ready yet is probed, because it usually is some time before
// Kubernetes says so.
//
// A pass counts against Kubernetes only if the probe can tell. So a pod that it takes out
// must fail a probe before it passes one, and a page that answers 200 to everything
// admits nobody.
//
// What Kubernetes has not confirmed is probed for as long as it is in use, and
// goes out when a probe fails. A ready address stays in use until it is removed
// or turns not ready: noticing its failure is left to the kubelet.
//
// For addresses that no Kubernetes vouches for, use [Peers].
package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/validate"
)

// Mesh says whether a service mesh keeps pods from being addressed directly.
type Mesh uint8

// The mesh modes.
const (
	// MeshOff uses the pods' addresses, and trusts "ready".
	MeshOff Mesh = iota

	// MeshOn uses only Config.Service, once it has passed a probe.
	MeshOn

	// MeshAuto probes even ready pods. If none passes and every failure could be
	// a mesh's (502, 503, no answer), it probes Config.Service, and if that
	// passes while the pods go on failing, uses it. It tries the pods again when
	// the last ready pod goes, or the Service fails while no pod is ready.
	MeshAuto
)

// Config configures a [Set]. The zero value works.
type Config struct {
	// Probe tests one address. It is called concurrently, and must return when
	// ctx ends: by then it has failed, but it counts against Concurrency until it
	// returns. For MeshAuto, an error without an *httpprobe.StatusError counts as
	// no answer. An error marked by health.Degraded is a pass, one marked by
	// health.Excused is not, and health.RetryAfter delays the next probe. Nil
	// means a GET of http://ADDRESS/readyz.
	Probe func(ctx context.Context, addr string) error

	// NoEarlyAdmission leaves not-ready addresses alone, unprobed and unused. Set it
	// if a new pod must wait for more than Probe shows, as with readiness gates.
	NoEarlyAdmission bool

	// Mesh is the mesh mode. Zero means MeshOff.
	Mesh Mesh

	// Service is the Service's own address. MeshOn and MeshAuto need it.
	Service string

	// Interval is the time between two probes of an address. Zero means 200ms.
	Interval time.Duration

	// Timeout limits one probe. Zero means 300ms.
	Timeout time.Duration

	// Concurrency is the most probes that run at once. While some address is in use, a
	// quarter is kept for those in use, and those that hang get a quarter at most. Zero
	// means 64.
	Concurrency int
}

// A Set holds the addresses of one upstream. It is safe for concurrent use. It
// runs goroutines only while it probes.
type Set struct {
	cfg     Config
	current atomic.Pointer[Snapshot]

	// verify shows that an address does not answer 200 to everything. It is nil if
	// passes are believed as they are, as those of the user's own Probe are.
	verify func(ctx context.Context, addr string) error

	mu      sync.Mutex
	closed  bool
	pods    map[string]*target // the pods that may ever be used, by address
	service *target            // nil unless it is probed or in use
	ready   int                // pods that Kubernetes calls ready
	pending alarm              // publishes a snapshot that was put off
	lastErr error              // the error of the last probe to fail
	lists   uint64             // counts the calls of Update
	pacer   *pacer             // nil unless the set belongs to Peers
	router
	prober
}

// New returns an empty set.
func New(cfg Config) (*Set, error) {
	var errs []error
	if cfg.Mesh > MeshAuto {
		errs = append(errs, fmt.Errorf("backends: Config.Mesh is %d; use MeshOff, MeshOn or MeshAuto", cfg.Mesh))
	} else if cfg.Mesh != MeshOff && !validAddr(cfg.Service) {
		errs = append(errs, fmt.Errorf("backends: this mesh mode needs Config.Service as host:port, not %s",
			checkkit.Quote(cfg.Service)))
	}
	if cfg.Concurrency < 0 {
		errs = append(errs, errors.New("backends: Config.Concurrency must not be negative"))
	}
	errs = append(errs, checkkit.ValidateDuration("backends: Config.Interval", cfg.Interval))
	errs = append(errs, checkkit.ValidateDuration("backends: Config.Timeout", cfg.Timeout))
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	cfg.Interval = cmp.Or(cfg.Interval, 200*time.Millisecond)
	cfg.Timeout = cmp.Or(cfg.Timeout, 300*time.Millisecond)
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 64)
	s := &Set{cfg: cfg, pods: map[string]*target{}}
	if cfg.Probe == nil {
		s.cfg.Probe = askReadyz
		s.verify = verifyReadyz
	}
	if cfg.Mesh == MeshOn {
		s.route = viaService
	}
	s.current.Store(&Snapshot{changed: make(chan struct{})})
	return s, nil
}

func validAddr(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	return err == nil && host != "" && validate.Port(port) && !strings.ContainsAny(host, "/?#@ \t\r\n")
}

// Check makes the set a health.Checker: it passes while some address may get
// traffic. It sends nothing.
func (s *Set) Check(context.Context) error {
	s.mu.Lock()
	usable := s.Snapshot().Len()
	listed := len(s.pods)
	lastErr := s.lastErr
	s.mu.Unlock()
	if usable > 0 {
		return nil
	}
	err := fmt.Errorf("none of %d backends may get traffic yet", listed)
	if listed > 0 && lastErr != nil {
		err = fmt.Errorf("%w; the last probe to fail: %w", err, lastErr)
		// How grave one probe's failure is, and when to repeat it, says nothing of the set.
		err = health.RetryAfter(health.OutcomeFailed.Mark(err), 0)
	}
	return health.WithReason(err, "no backend")
}

// Close cancels running probes and makes no more. The snapshot stays as it is.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked()
}

func (s *Set) closeLocked() {
	s.closed = true
	for _, t := range s.pods {
		s.dropLocked(t)
	}
	s.dropServiceLocked()
	s.patience.stopLocked()
	s.pending.stopLocked()
	if s.pacer != nil {
		s.pacer.tick.stopLocked()
	}
	s.pruneLocked()
}
