// Package service wires a registry, its probes, a witness, a check of real requests, consumers
// and a drain, with timings that agree:
//
//	svc := service.New(service.Config{Name: "shop"})
//	svc.Needs("db", sqlprobe.New(db, sqlprobe.Config{}))
//	svc.Wants("cache", cache)
//	svc.Consume("orders", session, "db")
//	return svc.Run(ctx, &http.Server{Addr: ":8080", Handler: app})
//
// These variables replace what Config says, so one binary runs on a laptop and in a fleet:
//
//	HEALTH_PROBE_ADDR  a port of their own for the probes and the witness, such as :8081
//	HEALTH_PEERS       host:port of a name that resolves to every replica, or of each replica
//	HEALTH_PEER_TOKEN  the secret that the replicas share
//	HEALTH_VERSION     tells one rollout from the next, so that a bad one stops itself
//	HEALTH_DIRS        directories of variables that can change, as in package reload
//	HEALTH_KILL_AFTER  how long after the signal the platform kills, as in package drain
package service

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/internal/bearer"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

// Config configures a [Service]. The zero value works.
type Config struct {
	// Name names the service to its peers, unless Witness has one.
	Name string

	// ProbeAddr is an address such as ":8081", where the probes, the witness and the history
	// are served in plain text, and nowhere else. Keep strangers away from it. Empty means
	// the port of Run's server, where the last two are only for peers and holders of the token.
	ProbeAddr string

	// These are given to the packages of those names. Health has the logger. Without
	// Witness.Peers or HEALTH_PEERS the replica is alone.
	Health  health.Config
	Witness witness.Config
	Drain   drain.Config
	Traffic traffic.Config

	// Dirs hold variables that can change while the service runs. Nil means none.
	Dirs []string

	// Grace is how long this replica may lack what it needs or keeps. Zero means 30s.
	Grace time.Duration

	// MaxStep is how long one try of a message, or one step of a loop, may take. Zero means 5m.
	MaxStep time.Duration

	// Listen opens a server's address. Nil means TCP.
	Listen func(addr string) (net.Listener, error)
}

// A Service is one replica. It is safe for concurrent use.
//
// Tell it what it has before [Service.Run], which returns every mistake. What is added
// later, as by a plug-in, counts from then on, and a mistake in that goes to the log.
type Service struct {
	cfg      Config
	reg      *health.Registry
	log      logqueue.Queue
	settings settings
	tokens   *bearer.Tokens // These serve only a replica without a fleet, which has its own.
	fleet    *witness.Fleet // It is nil without peers.
	requests *traffic.Checker
	drainer  *drain.Drainer // It is nil after a mistake.

	consumers      consumerList
	explainRefusal sync.Once

	mu       sync.Mutex
	mistakes []error
	names    map[string]bool // These are the service's own checks, also those that were refused.
	waiting  []part          // These parts were added before Run.
	run      *run            // It is nil until Run.
}

// New returns a service, and starts nothing.
func New(cfg Config) *Service {
	cfg.Grace = cmp.Or(cfg.Grace, 30*time.Second)
	cfg.MaxStep = cmp.Or(cfg.MaxStep, 5*time.Minute)
	s := &Service{cfg: cfg, names: map[string]bool{}}
	if cfg.Health.ShowHistory == nil {
		cfg.Health.ShowHistory = s.trusts
	}
	s.reg = health.New(cfg.Health)
	s.log.Logger = s.reg.Logger()

	s.noteMistake(s.readSettings())
	drainer, err := drain.New(s.reg, cfg.Drain)
	s.drainer = drainer
	s.noteMistake(err)
	s.noteMistake(s.judgeRequests())
	return s
}

// judgeRequests registers the checks that go by the real requests.
func (s *Service) judgeRequests() error {
	cfg := s.cfg.Traffic
	if cfg.IsProbe == nil {
		cfg.IsProbe = s.cfg.Drain.IsProbe
	}
	s.requests = traffic.New(s.fleet, cfg)
	checks := []health.Check{{Name: "traffic", Checker: s.requests}}
	if s.fleet == nil {
		return s.register(checks...)
	}
	checks = append(checks, health.Check{Name: "traffic.handlers", Checker: s.requests.Handlers(), Probes: health.Liveness})
	if s.fleet.Self().Version != "" {
		checks = append(checks, health.Check{Name: "rollout", Checker: s.requests.Rollout()})
	}
	return s.register(checks...)
}

// Registry returns the registry, for metrics and for checks of this replica alone, such as
// of its disk. Add a shared dependency with [Service.Needs] instead. Run starts and closes it.
func (s *Service) Registry() *health.Registry { return s.reg }

// Traffic returns the check of real requests, for those that come through none of the
// service's servers.
func (s *Service) Traffic() *traffic.Checker { return s.requests }

// Drainer returns the drainer, whose Stopping an endless handler should watch. It is nil if
// Config.Drain has a mistake.
func (s *Service) Drainer() *drain.Drainer { return s.drainer }

// register adds checks that are the service's own.
func (s *Service) register(checks ...health.Check) error {
	s.mu.Lock()
	for _, check := range checks {
		s.names[check.Name] = true
	}
	s.mu.Unlock()
	return s.reg.Register(checks...)
}

// A part is something that runs while the service does: a server, a consumer or a Runner.
type part interface {
	// mistakes reports what is wrong with the part, now that the others are known.
	mistakes() error

	// start must not block. It returns what the drain is to stop.
	start(*run) []drain.Part
}

// add keeps a part for Run, or starts it if Run has begun. It reports whether the part is accepted.
func (s *Service) add(p part) bool {
	s.mu.Lock()
	running := s.run
	if running == nil {
		s.waiting = append(s.waiting, p)
	}
	s.mu.Unlock()
	if running == nil {
		return true
	}
	err := running.addLate(p)
	s.noteMistake(err)
	return err == nil
}

// noteMistake keeps a mistake for Run to return, or logs it if Run has begun. It ignores nil.
func (s *Service) noteMistake(err error) {
	if err == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.run == nil {
		s.mistakes = append(s.mistakes, err)
	} else if !errors.Is(err, health.ErrClosed) {
		s.log.Add(slog.LevelError, "health service: something that was added after Run is refused", err)
	}
}
