package inference

import (
	"strings"
)

// This file finds the model that a URL's path names.

// maxTarget is the longest text that can name a model and its version.
const maxTarget = maxNameLen + len("/versions/") + maxVersionLen

// resolve finds the model in what follows /v2/models/. tritonclient does not
// escape the slashes in a name, so only the known names can say where one ends.
func (s *Server) resolve(path string) lookup {
	if found, ok := s.findBefore(path, "/infer"); ok {
		return found
	}
	// The path asks for metadata, or is the route of an extension. The longest known name wins.
	end := len(path)
	if end > maxTarget {
		end = strings.LastIndexByte(path[:maxTarget+1], '/')
	}
	for ; end > 0; end = strings.LastIndexByte(path[:end], '/') {
		found := s.find(path[:end])
		versionFollows := strings.HasPrefix(path[end:], "/versions/")
		if found.known && !versionFollows {
			return found
		}
	}
	return lookup{}
}

// findBefore looks up what precedes an action, and reports whether path ends in
// that action. A model's own name, such as "team/ready", only seems to.
func (s *Server) findBefore(path, action string) (lookup, bool) {
	target, ok := strings.CutSuffix(path, action)
	if !ok {
		return lookup{}, false
	}
	found := s.find(target)
	return found, found.known || !s.find(path).known
}

// find looks up "name" or "name/versions/version". If it is unknown, Name is
// all of target.
func (s *Server) find(target string) lookup {
	if i := strings.LastIndex(target, "/versions/"); i >= 0 {
		id := Model{Name: target[:i], Version: target[i+len("/versions/"):]}
		if found := s.lookUp(id); found.known && id.Version != "" {
			return found
		}
	}
	found := s.lookUp(Model{Name: target})
	if !found.known {
		// A router may have folded the slash that ends a name into the next one.
		if slashed := s.lookUp(Model{Name: target + "/"}); slashed.known {
			return slashed
		}
	}
	return found
}
