package inference

import (
	"slices"
)

// ModelReady answers the protocol's gRPC call of that name, as the model's HTTP
// route does. It is false for a model that is unknown, loading or failed; and unless
// the registry has started, is live, and is neither draining nor in maintenance.
// Without a version, any one version will do.
//
// For ServerLive and ServerReady, use the registry's IsLive and IsReady.
func (s *Server) ModelReady(id Model) bool { return s.wantsTraffic(s.lookUp(id)) }

// Serving is ModelReady for a model that is named as in a route: "iris", or
// "iris/versions/2". With Services and Changed, it makes the server a
// grpchealth.Directory.
func (s *Server) Serving(name string) (serving, known bool) {
	found := s.find(name)
	return s.wantsTraffic(found), found.known
}

// Services returns the names of the models, sorted, without their versions.
func (s *Server) Services() (names []string) {
	for name := range s.families.Range {
		names = append(names, name.(string))
	}
	slices.Sort(names)
	return names
}

// Changed returns a channel that is closed at the next change of a model.
func (s *Server) Changed() <-chan struct{} { return *s.changed.Load() }

// wantsTraffic takes the life cycle into account, for a balancer that probes one model.
func (s *Server) wantsTraffic(found lookup) bool {
	if !found.ready {
		return false
	}
	inService := s.reg.IsStarted() && !s.reg.IsDraining() && !s.reg.IsInMaintenance()
	return inService && s.reg.IsLive()
}

// A lookup is what the server knows of a model that was asked for.
type lookup struct {
	Model
	known, ready bool
}

// lookUp finds a model. Without a version, it is ready if any of its versions is.
func (s *Server) lookUp(id Model) lookup {
	if id.Version != "" {
		if m := s.model(id); m != nil {
			return lookup{Model: id, known: true, ready: m.loaded.Load()}
		}
	} else if f, ok := s.families.Load(id.Name); ok {
		return lookup{Model: id, known: true, ready: f.(*family).loaded.Load() > 0}
	}
	return lookup{Model: id}
}

// model returns exactly that version, or nil.
func (s *Server) model(id Model) *model {
	if f, ok := s.families.Load(id.Name); ok {
		if m, ok := f.(*family).versions.Load(id.Version); ok {
			return m.(*model)
		}
	}
	return nil
}
