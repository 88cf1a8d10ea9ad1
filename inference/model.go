package inference

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"
	"unicode/utf8"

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

// problem says why no route could name the model, or returns "" if one can.
func (id Model) problem() string {
	route := "/" + strings.TrimSuffix(id.Name, "/")
	versionIsSegment := !strings.Contains(id.Version, "/") && id.Version != "." && id.Version != ".."
	switch {
	case id.Name == "" || len(id.Name) > maxNameLen || !utf8.ValidString(id.Name):
		return "needs a name of 1 to 1,024 bytes of UTF-8"
	case path.Clean(route) != route || route == "/":
		return `needs a name that can stand in a URL's path: ` +
			`routers rewrite "//", "/./" and "/../", and a slash at its start`
	case len(id.Version) > maxVersionLen || !versionIsSegment:
		return "needs a version of at most 128 bytes, without a slash, and not . or .."
	}
	return ""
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
	const digits = "0123456789"
	const letters = "abcdefghijklmnopqrstuvwxyz"
	name := strings.TrimSuffix("model."+id.Name+"."+id.Version, ".")
	plainName := strings.Trim(id.Name, letters+digits) == ""
	plainVersion := strings.Trim(id.Version, digits) == ""
	if len(name) <= 100 && plainName && plainVersion {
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
