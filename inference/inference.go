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
// Each model is a check in the registry, so it shows in the log and the metrics, and
// a group can name it. While it loads it is pending, which is no failure.
package inference

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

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

	families sync.Map                      // a *family by name: requests read it, and wait for no lock
	changed  atomic.Pointer[chan struct{}] // closed and replaced at each change

	mu           sync.Mutex // serializes changes, and guards the fields below
	counts       [states]int
	everDeclared bool
}

// A family is the versions of one model.
type family struct {
	versions         sync.Map // a *model by version
	declared, loaded atomic.Int32
}

type model struct {
	gate   health.Gate
	state  state // under the server's lock
	loaded atomic.Bool
}

type state uint8

const (
	unknown state = iota
	loading
	loaded
	failed
	states // This is no state, but their number.
)

var errNoModel = health.WithReason(errors.New("no model is loaded"), "no model is loaded")

// New registers the check "models", and one for each of cfg.Models. After an
// error it has registered nothing.
func New(reg *health.Registry, cfg Config) (*Server, error) {
	var errs []error
	if reg == nil {
		errs = append(errs, errors.New("inference: the registry is nil"))
	}
	errs = append(errs, checkkit.ValidateDuration("inference: Config.RetryAfter", cfg.RetryAfter))
	cfg.RetryAfter = cmp.Or(cfg.RetryAfter, time.Second)
	s := &Server{reg: reg, cfg: cfg}
	changed := make(chan struct{})
	s.changed.Store(&changed)
	checks := []health.Check{{Name: "models", Checker: &s.someLoaded}}
	for _, id := range cfg.Models {
		check, m, err := s.prepare(id)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		s.move(id, m, loading, nil)
		checks = append(checks, check)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	s.updateSomeLoaded()
	if err := reg.Register(checks...); err != nil {
		return nil, fmt.Errorf("inference: %w", err)
	}
	return s, nil
}

// Declare makes a model known, and not ready. Whatever becomes of it, it does
// not take a server with other models out of service: its check is GroupOnly.
func (s *Server) Declare(id Model) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	check, m, err := s.prepare(id)
	if err != nil {
		return err
	}
	check.GroupOnly = true
	if err := s.reg.Register(check); err != nil {
		return fmt.Errorf("inference: %w", err)
	}
	s.move(id, m, loading, nil)
	return nil
}

// Loaded makes a declared model ready. Call it once requests would succeed.
func (s *Server) Loaded(id Model) error { return s.change(id, loaded, nil) }

// Failed makes a declared model not ready, until Loaded. The reason may be nil.
func (s *Server) Failed(id Model, reason error) error {
	err := fmt.Errorf("%s has failed", id.describe())
	if reason != nil {
		err = fmt.Errorf("%w: %w", err, checkkit.SafeError(reason))
	}
	err = health.WithReason(err, cmp.Or(health.ReasonOf(reason), "model failed"))
	return s.change(id, failed, health.NoGrace(err))
}

// Unload forgets a declared model. Call it before freeing the model.
func (s *Server) Unload(id Model) error { return s.change(id, unknown, nil) }

func (s *Server) change(id Model, to state, failure error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.model(id)
	if m == nil {
		return fmt.Errorf("inference: %s has not been declared", id.describe())
	}
	s.move(id, m, to, failure)
	return nil
}

// move is the one place that changes a model's state. Requests see that a model is
// loaded before any verdict does, and that it is not only after.
func (s *Server) move(id Model, m *model, to state, failure error) {
	found, _ := s.families.LoadOrStore(id.Name, new(family))
	f := found.(*family)
	from := m.state
	if from == unknown {
		f.versions.Store(id.Version, m)
		f.declared.Add(1)
	}
	if to == loaded && !m.loaded.Swap(true) {
		f.loaded.Add(1)
	}
	m.state = to
	s.everDeclared = true
	s.counts[from]--
	s.counts[to]++
	// The server's gate shuts before the model's, and opens after it. So the server is
	// never ready without a model.
	if to != loaded {
		s.updateSomeLoaded()
	}
	switch to {
	case loaded:
		m.gate.Open()
		s.updateSomeLoaded()
	case failed:
		m.gate.Shut(failure)
	case unknown:
		s.reg.Unregister(id.CheckName())
		f.versions.Delete(id.Version)
		if f.declared.Add(-1) == 0 {
			s.families.Delete(id.Name)
		}
	}
	if to != loaded && m.loaded.Swap(false) {
		f.loaded.Add(-1)
	}
	next := make(chan struct{})
	previous := s.changed.Swap(&next)
	close(*previous)
}

func (s *Server) updateSomeLoaded() {
	switch {
	case s.counts[loaded] > 0 || s.cfg.ReadyWithoutModels:
		s.someLoaded.Open()
	case s.counts[loading] > 0 || !s.everDeclared:
		s.someLoaded.Shut(health.NotYet(errNoModel))
	default:
		s.someLoaded.Shut(errNoModel)
	}
}

// prepare returns a new model that is loading, and its check. It changes nothing.
func (s *Server) prepare(id Model) (health.Check, *model, error) {
	if problem := id.problem(); problem != "" {
		return health.Check{}, nil, fmt.Errorf("inference: %s %s", id.describe(), problem)
	}
	if s.model(id) != nil {
		return health.Check{}, nil, fmt.Errorf("inference: %s is already declared", id.describe())
	}
	m := new(model)
	stillLoading := health.WithReason(fmt.Errorf("%s is loading", id.describe()), "loading")
	m.gate.Shut(health.NotYet(stillLoading))
	// A gate tells of its changes, so there is no need to poll it often.
	return health.Check{Name: id.CheckName(), Checker: &m.gate, RetryInterval: 5 * time.Second}, m, nil
}
