package drain

import (
	"net"
	"net/http"
	"reflect"
	"sync"
)

// spareConns are the connections that have not carried a request, such as the spare
// ones in a client's pool. A server that is shutting down leaves them open until they
// are 5s old, but drops any request that arrives on them. It is safe for concurrent
// use, and the zero value works.
type spareConns struct {
	mu      sync.Mutex
	conns   map[net.Conn]struct{}
	closing bool // each is closed as it comes
}

func (s *spareConns) note(conn net.Conn, state http.ConnState) {
	if !reflect.ValueOf(conn).Comparable() {
		return // it could not be told from the others, so it is left to the server
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case state != http.StateNew:
		delete(s.conns, conn)
	case s.closing:
		hangUp(conn)
	case s.conns == nil:
		s.conns = map[net.Conn]struct{}{conn: {}}
	default:
		s.conns[conn] = struct{}{}
	}
}

// setClosing closes them all, and those that come until it is called with false.
func (s *spareConns) setClosing(closing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing = closing; closing {
		for conn := range s.conns {
			hangUp(conn)
		}
	}
}

func hangUp(conn net.Conn) {
	go conn.Close() //nolint:errcheck // TLS may block on its goodbye, and nothing is lost if that fails
}
