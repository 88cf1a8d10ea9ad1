// Package service wires a registry, its probes, a witness, a check of real requests, loops
// and a drain, with timings that agree:
//
//	svc := service.New(service.Config{Name: "shop"})
//	svc.Needs("db", sqlprobe.New(db, sqlprobe.Config{}))
//	svc.Wants("cache", cache)
//	svc.Loop("consumer", step, "db")
//	return svc.Run(ctx, &http.Server{Addr: ":8080", Handler: app})
//
// These variables replace what Config says, so one binary runs on a laptop and in a fleet:
//
//	HEALTH_PEERS       host:port of a name that resolves to every replica, or of each replica
//	HEALTH_PEER_TOKEN  the secret that the replicas share
//	HEALTH_DIRS        directories of variables that can change, as in package reload
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/internal/validate"
	"github.com/health/health/reload"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

// Config configures a [Service]. The zero value works.
type Config struct {
	// Name names the service to its peers, unless Witness has one.
	Name string

	// These are given to the packages of those names. Without Witness.Peers or
	// HEALTH_PEERS the replica is alone.
	Health  health.Config
	Witness witness.Config
	Drain   drain.Config
	Traffic traffic.Config

	// Dirs hold variables that can change while the service runs. Nil means none.
	Dirs []string

	// Grace is how long this replica may lack what it needs or keeps. Zero means 30s.
	Grace time.Duration

	// MaxStep is how long one step of a loop may take. Zero means 5m.
	MaxStep time.Duration

	// Listen opens a server's address. Nil means TCP.
	Listen func(addr string) (net.Listener, error)
}

// A Service is one replica. Tell it all that it has before [Service.Run], which returns
// every mistake. It is safe for concurrent use.
type Service struct {
	cfg      Config
	reg      *health.Registry
	fleet    *witness.Fleet // nil without peers
	requests *traffic.Checker
	drainer  *drain.Drainer // nil after a mistake

	mu      sync.Mutex
	parts   parts
	running bool
}

// parts are what a service has been told.
type parts struct {
	mistakes []error
	names    []string // also of what was refused
	runners  map[string]Runner
	loops    []*loop
	servers  []listening
}

// New returns a service, and starts nothing.
func New(cfg Config) *Service {
	cfg.Grace, cfg.MaxStep = cmp.Or(cfg.Grace, 30*time.Second), cmp.Or(cfg.MaxStep, 5*time.Minute)
	s := &Service{cfg: cfg, reg: health.New(cfg.Health), parts: parts{runners: map[string]Runner{}}}
	var err error
	s.drainer, err = drain.New(s.reg, cfg.Drain)
	s.note(errors.Join(err, s.followFiles(), s.findPeers()))
	s.requests = traffic.New(s.fleet, cfg.Traffic)
	s.note(s.reg.Register(health.Check{Name: "traffic", Checker: s.requests}))
	return s
}

// list splits a variable at commas and line ends.
func list(value string) (items []string) {
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		if item = strings.Trim(item, " \t\r\"'"); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func (s *Service) followFiles() error {
	dirs := s.cfg.Dirs
	if _, value := s.reg.Variable("DIRS"); value != "" {
		dirs = list(value)
	}
	if len(dirs) == 0 {
		return nil
	}
	files, err := reload.New(s.reg, reload.Config{Dirs: dirs})
	if err != nil {
		return err
	}
	s.parts.runners["variables"] = files
	return s.reg.Register(health.Check{Name: "variables", Checker: files})
}

func (s *Service) findPeers() (err error) {
	cfg := s.cfg.Witness
	name, value := s.reg.Variable("PEERS")
	_, token := s.reg.Variable("PEER_TOKEN")
	cfg.Name, cfg.Token = cmp.Or(cfg.Name, s.cfg.Name), cmp.Or(token, cfg.Token)
	urls := strings.Fields(strings.NewReplacer(",", " ", `"`, " ", "'", " ").Replace(value))
	for i, url := range urls {
		scheme, rest, has := strings.Cut(url, "://")
		if !has {
			scheme, rest = "http", url
		}
		host, path, _ := strings.Cut(rest, "/")
		if !has && !strings.Contains(host, ":") && !strings.HasPrefix(host, "_") { // an SRV name brings its ports
			return fmt.Errorf("%s: %q needs a port, as in shop-peers:8080", name, host)
		}
		urls[i] = scheme + "://" + host + "/" + cmp.Or(path, "witness")
	}
	switch {
	case len(urls) == 1:
		cfg.Peers = witness.DNS(urls[0], nil)
	case len(urls) > 1:
		cfg.Peers = witness.Static(urls...)
	case cfg.Peers == nil:
		return nil
	}
	if s.fleet, err = witness.NewFleet(s.reg, cfg); err != nil && value != "" {
		return fmt.Errorf("with %s: %w", name, err)
	}
	return err
}

// Registry returns the registry, for all else. Run starts and closes it.
func (s *Service) Registry() *health.Registry { return s.reg }

// Traffic returns the check of real requests, for those that do not come through Run's server.
func (s *Service) Traffic() *traffic.Checker { return s.requests }

// Drainer returns the drainer, whose Stopping an endless handler should watch. It is nil if
// Config.Drain has a mistake.
func (s *Service) Drainer() *drain.Drainer { return s.drainer }

// An Option changes the check of a dependency.
type Option func(*health.Check)

// Flag names the boolean variable that has the check enforced. Until then it is only observed.
func Flag(variable string) Option { return func(c *health.Check) { c.Flag = variable } }

// Needs adds a dependency that the replicas share and keep nothing from, such as a database.
// A replica leaves when it has lacked it for Grace, unless its peers lack it too.
func (s *Service) Needs(name string, checker health.Checker, opts ...Option) {
	s.add(name, func(*parts) error {
		return s.reg.Register(s.shared(name, checker, (*witness.Fleet).GuardStateless, opts))
	})
}

// A Runner is a checker that has work to do, as a kvstore.Feed has. Run must return when its
// context ends, and not before unless the service is to end.
type Runner interface {
	health.Checker
	Run(ctx context.Context) error
}

// Keeps is like Needs, for state that the replica keeps, such as a cache. It is run until the
// drain has ended. Startup waits for its first pass, whatever its flag or mode, through a
// second check called NAME.loaded.
func (s *Service) Keeps(name string, runner Runner, opts ...Option) {
	s.add(name, func(p *parts) error {
		if validate.IsNil(runner) {
			return fmt.Errorf("check %q: Checker is nil", name)
		}
		k := &kept{inner: runner}
		k.loaded.Shut(health.NotYet(errors.New("it has not loaded")))
		p.runners[name] = runner
		return s.reg.Register(s.shared(name, k, (*witness.Fleet).Guard, opts), health.Check{Name: name + ".loaded", Checker: &k.loaded, Probes: health.Startup})
	})
}

// Wants adds a dependency that the service can do without. Its failures are excused, even when it hangs.
func (s *Service) Wants(name string, checker health.Checker) {
	s.add(name, func(*parts) error { return s.reg.Register(health.Check{Name: name, Checker: health.Optional(checker)}) })
}

func (s *Service) shared(name string, checker health.Checker, guard func(*witness.Fleet, string, health.Checker) health.Checker, opts []Option) health.Check {
	check := health.Check{Name: name, Checker: checker, Grace: s.cfg.Grace}
	if s.fleet != nil {
		check.Checker, check.Timeout = guard(s.fleet, name, checker), 5*time.Second // of which 2s are for asking
	}
	for _, opt := range opts {
		opt(&check)
	}
	return check
}

// add makes a change to the parts, unless it is too late.
func (s *Service) add(name string, change func(*parts) error) {
	added := parts{runners: map[string]Runner{}}
	s.mu.Lock()
	late := s.running
	s.mu.Unlock()
	if late {
		s.reg.Logger().Error("health service: this was added after Run, and is ignored", "name", name)
		return
	}
	s.note(change(&added))
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.Copy(s.parts.runners, added.runners)
	s.parts.names = append(s.parts.names, name)
	s.parts.loops, s.parts.servers = append(s.parts.loops, added.loops...), append(s.parts.servers, added.servers...)
}

func (s *Service) note(mistake error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parts.mistakes = append(s.parts.mistakes, mistake)
}

// kept opens a gate when its checker first holds nothing back.
type kept struct {
	inner  health.Checker
	loaded health.Gate
}

func (k *kept) Validate() error { return validate.Of(k.inner) }

func (k *kept) Check(ctx context.Context) error {
	err := k.inner.Check(ctx)
	if err == nil || health.IsDegraded(err) {
		k.loaded.Open()
	}
	return err
}
