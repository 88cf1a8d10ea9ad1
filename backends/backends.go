// Package backends is the caller's side of readiness: it says which upstream
// addresses may get traffic.
//
// Feed a [Set] the ready and not-ready addresses, from an EndpointSlice, say. An
// address that Kubernetes calls ready is used at once: probing it again would
// only delay the first request. One that is not ready yet is probed, because it
// usually is some time before Kubernetes says so.
//
// An address stays in use until it is removed, or goes from ready to not ready.
// Nothing is probed once all are confirmed; noticing a failure is left to the
// kubelet.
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
	"github.com/health/health/httpprobe"
	"github.com/health/health/internal/safetext"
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
	// passes while the pods go on failing, acts as MeshOn from then on.
	MeshAuto
)

// Config configures a [Set]. The zero value works.
type Config struct {
	// Probe tests one address. It is called concurrently, and must return when
	// ctx ends. For MeshAuto, an error without an *httpprobe.StatusError counts as
	// no answer. Nil means a GET of http://ADDRESS/readyz.
	Probe func(ctx context.Context, addr string) error

	// NoEarlyAdmission leaves not-ready addresses alone, unprobed and unused.
	NoEarlyAdmission bool

	// Mesh is the mesh mode. Zero means MeshOff.
	Mesh Mesh

	// Service is the Service's own address. MeshOn and MeshAuto need it.
	Service string

	// Interval is the time between two probes of an address. Zero means 200ms.
	Interval time.Duration

	// Timeout limits one probe. Zero means 300ms.
	Timeout time.Duration

	// Concurrency is the most probes that run at once. Zero means 64.
	Concurrency int
}

// A Set holds the addresses of one upstream. It is safe for concurrent use. It
// runs goroutines only while it probes.
type Set struct {
	cfg     Config
	current atomic.Pointer[Snapshot]

	mu         sync.Mutex
	closed     bool
	pods       map[string]*target // those that may ever be used
	ready      int                // pods that Kubernetes calls ready
	meshLike   int                // pods whose last failure could be a mesh's
	service    *target            // nil unless it is probed or in use
	viaService bool
	suspicion  uint64 // odd while the Service has passed once, and pods get a last chance
	lastErr    error  // of any probe
	prober
}

// A target is an address, for as long as one answer about it holds. When that
// ends it is dropped, and whatever its probe then returns is ignored.
type target struct {
	addr                     string
	ready, admitted, dropped bool
	meshLike                 bool
	probedIn                 uint64 // the set's suspicion when its probe began
	stop                     func() // ends its probe, or the wait for the next
}

// New returns an empty set.
func New(cfg Config) (*Set, error) {
	var errs []error
	if cfg.Mesh > MeshAuto {
		errs = append(errs, fmt.Errorf("backends: Config.Mesh is %d; use MeshOff, MeshOn or MeshAuto", cfg.Mesh))
	} else if cfg.Mesh != MeshOff && !validAddr(cfg.Service) {
		errs = append(errs, fmt.Errorf("backends: this mesh mode needs Config.Service as host:port, not %s", safetext.Quote(cfg.Service)))
	}
	if cfg.Interval < 0 || cfg.Timeout < 0 || cfg.Concurrency < 0 {
		errs = append(errs, errors.New("backends: Config.Interval, Timeout and Concurrency must not be negative"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	cfg.Interval = cmp.Or(cfg.Interval, 200*time.Millisecond)
	cfg.Timeout = cmp.Or(cfg.Timeout, 300*time.Millisecond)
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 64)
	if cfg.Probe == nil {
		cfg.Probe = func(ctx context.Context, addr string) error {
			return httpprobe.New("http://"+addr+"/readyz", httpprobe.Config{}).Check(ctx)
		}
	}
	s := &Set{cfg: cfg, viaService: cfg.Mesh == MeshOn}
	s.current.Store(&Snapshot{changed: make(chan struct{})})
	return s, nil
}

func validAddr(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	return err == nil && host != "" && validate.Port(port) && !strings.ContainsAny(host, "/?#@ \t\r\n")
}

// Update replaces the addresses, each host:port, in time linear in their number.
// Those that need no probe are in the snapshot when it returns. An address in
// both lists counts as not ready. Leave terminating pods out: they may still
// pass a probe.
//
// The slices are neither changed nor kept. A malformed address is an error, and
// nothing changes. After Close it returns [health.ErrClosed].
func (s *Set) Update(ready, notReady []string) error {
	isReady := make(map[string]bool, len(ready)+len(notReady))
	for i, list := range [][]string{ready, notReady} {
		for _, addr := range list {
			if !validAddr(addr) {
				return fmt.Errorf("backends: address %s is not host:port", safetext.Quote(addr))
			}
			isReady[addr] = i == 0
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return health.ErrClosed
	}
	old, hadReady := s.pods, s.ready > 0
	s.pods, s.ready = make(map[string]*target, len(isReady)), 0
	for _, list := range [][]string{ready, notReady} {
		for _, addr := range list {
			if s.pods[addr] == nil && (isReady[addr] || !s.cfg.NoEarlyAdmission) {
				s.pods[addr] = s.carryOver(old[addr], addr, isReady[addr])
			}
		}
	}
	for addr, t := range old {
		if s.pods[addr] != t {
			s.drop(t)
		}
	}
	if hadReady && s.ready == 0 { // the Service now leads nowhere
		s.dropService()
	}
	s.steerService()
	s.republish()
	s.prune()
	s.startProbes()
	return nil
}

// carryOver returns the target for an address, given the one that it had.
func (s *Set) carryOver(t *target, addr string, ready bool) *target {
	if ready {
		s.ready++
	}
	trusted := ready && s.cfg.Mesh == MeshOff
	if t == nil || t.ready && !ready || trusted && !t.admitted {
		t = &target{addr: addr, admitted: trusted}
		if !trusted && !s.viaService {
			s.fresh = append(s.fresh, t)
		}
	}
	t.ready = ready
	return t
}

// steerService starts or ends the use of the Service's address.
func (s *Set) steerService() {
	wanted := len(s.pods) > 0 && (s.viaService || s.cfg.Mesh == MeshAuto && s.meshLike == len(s.pods))
	if !wanted {
		s.dropService()
	} else if s.service == nil {
		s.service = &target{addr: s.cfg.Service}
		s.fresh = append(s.fresh, s.service)
	}
}

func (s *Set) dropService() {
	if s.service != nil {
		s.drop(s.service)
		s.service = nil
	}
}

func (s *Set) drop(t *target) {
	t.dropped = true
	s.setMeshLike(t, false)
	if t.stop != nil {
		t.stop()
	}
}

func (s *Set) setMeshLike(t *target, is bool) {
	if t.meshLike {
		s.meshLike--
	}
	if t.meshLike = is; is {
		s.meshLike++
	}
}

// record acts on the result of a probe.
func (s *Set) record(t *target, err error, meshLike bool) {
	suspected := s.suspicion%2 == 1
	if suspected && (t == s.service && err != nil || t != s.service && (err == nil || !meshLike)) {
		s.suspicion++
	}
	switch {
	case err != nil:
		s.lastErr = err
		s.setMeshLike(t, meshLike && t != s.service && t.probedIn == s.suspicion)
	case t == s.service && !s.viaService && !suspected:
		// The pods may have recovered just now too. Keeping to the Service is for
		// good, so they must all fail once more first.
		s.suspicion++
		for _, pod := range s.pods {
			s.setMeshLike(pod, false)
		}
	case t == s.service:
		s.viaService = true
		for _, pod := range s.pods {
			s.drop(pod)
		}
		fallthrough
	default:
		t.admitted = true
		s.setMeshLike(t, false)
		// Snapshots may share an array: none reads past its own length.
		s.publish(append(s.Snapshot().addrs, t.addr))
	}
	s.steerService()
}

// Check makes the set a health.Checker: it passes while some address may get
// traffic. It sends nothing.
func (s *Set) Check(context.Context) error {
	s.mu.Lock()
	usable, listed, lastErr := s.Snapshot().Len(), len(s.pods), s.lastErr
	s.mu.Unlock()
	switch {
	case usable > 0:
		return nil
	case listed == 0 || lastErr == nil:
		return fmt.Errorf("none of %d backends may get traffic yet", listed)
	default:
		return fmt.Errorf("none of %d backends may get traffic yet; the last probe to fail: %w", listed, lastErr)
	}
}

// Close cancels running probes and makes no more. The snapshot stays as it is.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, t := range s.pods {
		s.drop(t)
	}
	s.dropService()
	s.prune()
}
