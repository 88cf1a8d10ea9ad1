package inference

import "github.com/health/health"

// ModelReady answers the protocol's gRPC call of that name, as the model's HTTP
// route does. It is false for a model that is unknown, loading or failed, and
// while the registry drains. Without a version, any one version will do.
//
// For ServerLive and ServerReady, use the registry's IsLive and IsReady.
func (s *Server) ModelReady(id Model) bool { return s.wantsTraffic(s.lookUp(id)) }

// wantsTraffic takes a drain and maintenance into account, for a balancer that
// probes one model.
func (s *Server) wantsTraffic(found lookup) bool {
	return found.ready && !s.reg.IsDraining() && !s.reg.IsInMaintenance()
}

type lookup struct {
	Model
	known, ready bool
}

func (s *Server) lookUp(id Model) lookup {
	s.mu.RLock()
	defer s.mu.RUnlock()
	versions := s.models[id.Name]
	if id.Version != "" {
		m := versions[id.Version]
		return lookup{id, m != nil, m != nil && s.isReadyLocked(m)}
	}
	for _, m := range versions {
		if s.isReadyLocked(m) {
			return lookup{id, true, true}
		}
	}
	return lookup{id, len(versions) > 0, false}
}

func (s *Server) isReadyLocked(m *model) bool {
	res, _ := s.reg.Result(m.check)
	return m.loaded && (res.Mode == health.Off || res.Status == health.Pass || res.Status == health.Warn)
}
