package traffic

import (
	"net/http"
	"strings"

	"github.com/health/health/internal/compare"
)

// This file names a request's route and its client, without an allocation.

// A routeSource is what a route's name is made from.
type routeSource struct {
	given        string // It is the name itself, if somebody has given one.
	method, path string
	isCall       bool // The path names a method of gRPC or Connect.
}

// appendTo appends the route's name. pattern is that of the ServeMux, or is empty.
func (r *routeSource) appendTo(name []byte, pattern string) []byte {
	if r.given != "" {
		return append(name, r.given[:min(len(r.given), compare.MaxName)]...)
	}
	// A pattern such as "/" or "/api/" only hands the request on to another router.
	slash := strings.IndexByte(pattern, '/')
	isSpecific := slash >= 0 && !strings.HasSuffix(pattern, "/") && !strings.HasSuffix(pattern, "*")
	if !isSpecific {
		name = append(name, guessedMark...)
	}
	name = append(append(name, knownMethod(r.method)...), ' ')
	if isSpecific {
		return append(name, pattern[slash:min(len(pattern), slash+compare.MaxName-10)]...)
	}
	if r.isCall && isMethodPath(r.path) {
		return append(name, r.path...)
	}
	return appendShape(name, r.path)
}

// isMethodPath reports whether a path is like "/shop.v1.Orders/Get". A long name in that is no id.
func isMethodPath(path string) bool {
	isOdd := func(r rune) bool {
		isLetter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		return !isLetter && !strings.ContainsRune("0123456789_./", r)
	}
	return len(path) <= compare.MaxName-10 && strings.Count(path, "/") == 2 && !strings.ContainsFunc(path, isOdd)
}

func knownMethod(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions:
		return method
	default:
		return "OTHER"
	}
}

// appendShape appends the first parts of a path, with a star for each that looks like an id.
func appendShape(name []byte, path string) []byte {
	path = strings.TrimPrefix(path, "/")
	for range compare.ShapeDepth {
		part, rest, more := strings.Cut(path, "/")
		if looksLikeID(part) || len(name)+len(part) >= compare.MaxName-2*compare.ShapeDepth {
			part = "*"
		}
		name = append(append(name, '/'), part...)
		if !more {
			break
		}
		path = rest
	}
	return name
}

// looksLikeID errs towards yes, since an id may be a secret, and a route's name goes to the log.
func looksLikeID(part string) bool {
	isRPCService := strings.Count(part, ".") >= 2 // It is like "shop.v1.Orders".
	if len(part) > 24 && !isRPCService {
		return true
	}
	digits := 0
	for i := range len(part) {
		switch b := part[i]; {
		case '0' <= b && b <= '9':
			digits++
			if i == 0 || digits > 2 {
				return true
			}
		case b <= ' ' || b > '~' || b == '@' || b == '=' || b == '{':
			return true
		case b == '<' || b == '>' || b == '&': // JSON makes six bytes of each, and a report has a limit.
			return true
		}
	}
	return false
}

// split returns the name as a summary has it.
func (r routeName) split() (name string, guessed bool) {
	return strings.CutPrefix(string(r), guessedMark)
}

func (r routeName) coarser() routeName {
	if _, guessed := r.split(); guessed {
		return routeName(compare.Coarser(string(r)))
	}
	return r
}

// clientOf hashes the host of an address, with FNV-1a.
func clientOf(addr string) clientID {
	if addr == "" {
		return 0
	}
	if colon := strings.LastIndexByte(addr, ':'); colon >= 0 {
		addr = addr[:colon]
	}
	hash := uint32(2166136261)
	for i := range len(addr) {
		hash = (hash ^ uint32(addr[i])) * 16777619
	}
	return max(clientID(hash^hash>>16), 1)
}
