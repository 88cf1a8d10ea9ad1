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
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

const (
	maxNameLen    = 1024
	maxVersionLen = 128
)

// A Model names a model, or one version of it.
type Model struct {
	Name    string // up to 1,024 bytes that can stand in a path: slashes too, but not "//", "/./" or "/../"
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

	families sync.Map                      // a *family by name: requests read it, and wait for no lock
	changed  atomic.Pointer[chan struct{}] // closed and replaced at each change

	mu           sync.Mutex // for changes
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
	states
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
		if errs = append(errs, err); err == nil {
			s.move(id, m, loading, nil)
			checks = append(checks, check)
		}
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
	return s.change(id, failed, health.NoGrace(health.WithReason(err, cmp.Or(health.ReasonOf(reason), "model failed"))))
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
	f, from := found.(*family), m.state
	if from == unknown {
		f.versions.Store(id.Version, m)
		f.declared.Add(1)
	}
	if to == loaded && !m.loaded.Swap(true) {
		f.loaded.Add(1)
	}
	m.state, s.everDeclared = to, true
	s.counts[from]--
	s.counts[to]++
	if to != loaded { // in this order, the server is never ready without a model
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
		if f.versions.Delete(id.Version); f.declared.Add(-1) == 0 {
			s.families.Delete(id.Name)
		}
	}
	if to != loaded && m.loaded.Swap(false) {
		f.loaded.Add(-1)
	}
	next := make(chan struct{})
	close(*s.changed.Swap(&next))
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

func (s *Server) prepare(id Model) (health.Check, *model, error) {
	var problem string
	switch route := "/" + strings.TrimSuffix(id.Name, "/"); {
	case id.Name == "" || len(id.Name) > maxNameLen || !utf8.ValidString(id.Name):
		problem = "needs a name of 1 to 1,024 bytes of UTF-8"
	case path.Clean(route) != route || route == "/":
		problem = `needs a name that can stand in a URL's path: routers rewrite "//", "/./" and "/../", and a slash at its start`
	case len(id.Version) > maxVersionLen || strings.Contains(id.Version, "/") || id.Version == "." || id.Version == "..":
		problem = "needs a version of at most 128 bytes, without a slash, and not . or .."
	case s.model(id) != nil:
		problem = "is already declared"
	default:
		m := new(model)
		m.gate.Shut(health.NotYet(health.WithReason(fmt.Errorf("%s is loading", id.describe()), "loading")))
		// A gate tells of its changes, so there is no need to poll it often.
		return health.Check{Name: id.CheckName(), Checker: &m.gate, RetryInterval: 5 * time.Second}, m, nil
	}
	return health.Check{}, nil, fmt.Errorf("inference: %s %s", id.describe(), problem)
}

func (id Model) describe() string {
	if id.Version == "" {
		return "model " + checkkit.Quote(id.Name)
	}
	return "model " + checkkit.Quote(id.Name) + " version " + checkkit.Quote(id.Version)
}

// CheckName returns the name of the model's check, for a group or a variable.
//
// It is "model.iris" or "model.iris.2" where that is unambiguous. Checks
// have a small alphabet and their variables ignore case, so any other name is
// made legal and followed by a hash.
func (id Model) CheckName() string {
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
