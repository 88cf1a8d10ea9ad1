package drain

import (
	"net"
	"net/http"
	"sync"
)

// ConnState is for the field of that name in an [http.Server]. It lets Shutdown
// close the connections that have not carried a request yet, such as the spare
// ones in a client's pool. A server that is shutting down leaves them open until
// they are 5s old, but drops any request that arrives on them.
func (d *Drainer) ConnState(conn net.Conn, state http.ConnState) {
	d.spare.set(conn, state == http.StateNew)
}

// spareConns are the connections that have not carried a request. It is safe for
// concurrent use, and the zero value works.
type spareConns struct {
	mu    sync.Mutex
	conns map[net.Conn]struct{}
}

func (s *spareConns) set(conn net.Conn, spare bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !spare {
		delete(s.conns, conn)
		return
	}
	if s.conns == nil {
		s.conns = map[net.Conn]struct{}{}
	}
	s.conns[conn] = struct{}{}
}

func (s *spareConns) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.conns {
		go conn.Close() //nolint:errcheck // TLS may block on its goodbye, and nothing is lost if that fails
	}
}
