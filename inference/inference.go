// Package inference serves the health routes of the Open Inference Protocol
// (KServe V2) from a registry, and keeps requests away from a model that is
// still loading.
//
//	GET /v2/health/live
//	GET /v2/health/ready
//	GET /v2/models/{name}[/versions/{version}]/ready
//
// True is 200 and false is 503. Only a model that is unknown gives 404. For the
// protocol's gRPC calls, see [Server.ModelReady].
//
// Each model is a check in the registry, so it shows in the log and the metrics.
package inference

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/health/health"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

const (
	maxNameLen    = 1024
	maxVersionLen = 128
)

// A Model names a model, or one version of it.
type Model struct {
	Name    string // any text of up to 1,024 bytes, slashes too
	Version string // up to 128 bytes, without a slash; empty if there are no versions
}

// Config configures a [Server]. With the zero value, the server becomes ready
// once some model has been declared and loaded.
type Config struct {
	// Models are declared at once, and the server is ready only while each of
	// them is, or has been unloaded.
	Models []Model

	// ReadyWithoutModels lets the server be ready while no model is.
	ReadyWithoutModels bool

	// RetryAfter is what a refused request is told, rounded up to seconds. Zero
	// means 1s.
	RetryAfter time.Duration
}

// A Server knows the state of each model. It is an [http.Handler] for the health
// routes; see also [Server.Guard]. It is safe for concurrent use.
type Server struct {
	reg        *health.Registry
	cfg        Config
	someLoaded health.Gate // open while a model is loaded, or none is needed

	mu     sync.RWMutex
	models map[string]map[string]*model // by name, then version
	loaded int
}

type model struct {
	check  string
	gate   health.Gate
	loaded bool
}

var errLoading = health.WithReason(errors.New("the model is loading"), "loading")

// New registers the check "models", and one for each of cfg.Models. After an
// error it has registered nothing.
func New(reg *health.Registry, cfg Config) (*Server, error) {
	var errs []error
	if reg == nil {
		errs = append(errs, errors.New("inference: the registry is nil"))
	}
	errs = append(errs, validate.Duration("inference: Config.RetryAfter", cfg.RetryAfter))
	cfg.RetryAfter = cmp.Or(cfg.RetryAfter, time.Second)
	s := &Server{reg: reg, cfg: cfg, models: map[string]map[string]*model{}}
	s.updateSomeLoaded()
	checks := []health.Check{{Name: "models", Checker: &s.someLoaded}}
	for _, id := range cfg.Models {
		check, m, err := s.prepare(id, health.Enforce)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		s.add(id, m)
		checks = append(checks, check)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if err := reg.Register(checks...); err != nil {
		return nil, fmt.Errorf("inference: %w", err)
	}
	return s, nil
}

// Declare makes a model known, and not ready. Whatever becomes of it, it does
// not take a server with other models out of service.
func (s *Server) Declare(id Model) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	check, m, err := s.prepare(id, health.Observe)
	if err != nil {
		return err
	}
	if err := s.reg.Register(check); err != nil {
		return fmt.Errorf("inference: %w", err)
	}
	s.add(id, m)
	return nil
}

// Loaded makes a declared model ready. Call it once requests would succeed.
func (s *Server) Loaded(id Model) error {
	return s.change(id, true, func(m *model) { m.gate.Open() })
}

// Failed makes a declared model not ready, until Loaded. The reason may be nil.
func (s *Server) Failed(id Model, reason error) error {
	reason = health.NoGrace(outcome.OrReason(cmp.Or(reason, errors.New("the model has failed")), "model failed"))
	return s.change(id, false, func(m *model) { m.gate.Shut(reason) })
}

// Unload forgets a declared model. Call it before freeing the model.
func (s *Server) Unload(id Model) error {
	return s.change(id, false, func(m *model) {
		s.reg.Unregister(m.check)
		if delete(s.models[id.Name], id.Version); len(s.models[id.Name]) == 0 {
			delete(s.models, id.Name)
		}
	})
}

func (s *Server) change(id Model, loaded bool, apply func(*model)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.models[id.Name][id.Version]
	if m == nil {
		return fmt.Errorf("inference: %s has not been declared", id.describe())
	}
	// In this order, the server is never ready without a model.
	if m.loaded && !loaded {
		s.loaded--
		s.updateSomeLoaded()
	}
	apply(m)
	if !m.loaded && loaded {
		s.loaded++
		s.updateSomeLoaded()
	}
	m.loaded = loaded
	return nil
}

func (s *Server) updateSomeLoaded() {
	if s.loaded > 0 || s.cfg.ReadyWithoutModels {
		s.someLoaded.Open()
	} else {
		s.someLoaded.Shut(health.WithReason(errors.New("no model is loaded"), "no model is loaded"))
	}
}

func (s *Server) prepare(id Model, mode health.Mode) (health.Check, *model, error) {
	var problem string
	switch {
	case id.Name == "" || len(id.Name) > maxNameLen || !utf8.ValidString(id.Name):
		problem = "needs a name of 1 to 1,024 bytes of UTF-8"
	case len(id.Version) > maxVersionLen || strings.Contains(id.Version, "/"):
		problem = "needs a version of at most 128 bytes, without a slash"
	case s.models[id.Name][id.Version] != nil:
		problem = "is already declared"
	default:
		m := &model{check: id.checkName()}
		m.gate.Shut(errLoading)
		return health.Check{Name: m.check, Checker: &m.gate, Mode: mode}, m, nil
	}
	return health.Check{}, nil, fmt.Errorf("inference: %s %s", id.describe(), problem)
}

func (s *Server) add(id Model, m *model) {
	if s.models[id.Name] == nil {
		s.models[id.Name] = map[string]*model{}
	}
	s.models[id.Name][id.Version] = m
}

func (id Model) describe() string {
	if id.Version == "" {
		return "model " + safetext.Quote(id.Name)
	}
	return "model " + safetext.Quote(id.Name) + " version " + safetext.Quote(id.Version)
}

// checkName is "model.iris" or "model.iris.2" where that is unambiguous. Checks
// have a small alphabet and their variables ignore case, so any other name is
// made legal and followed by a hash.
func (id Model) checkName() string {
	const digits, letters = "0123456789", "abcdefghijklmnopqrstuvwxyz"
	name := strings.TrimSuffix("model."+id.Name+"."+id.Version, ".")
	if len(name) <= 100 && strings.Trim(id.Name, letters+digits) == "" && strings.Trim(id.Version, digits) == "" {
		return name
	}
	name = strings.Map(func(r rune) rune {
		if strings.ContainsRune(letters+digits+"-.", r) {
			return r
		}
		return '_'
	}, strings.ToLower(name))
	sum := sha256.Sum256([]byte(id.Name + "/" + id.Version))
	return fmt.Sprintf("%.100s.h%x", name, sum[:6])
}
