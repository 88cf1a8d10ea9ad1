package lab

import (
	"errors"
	"net"
	"sync"
)

// A Proxy forwards TCP connections to one address, until told to misbehave. It
// is safe for concurrent use.
type Proxy struct {
	addr string

	mu       sync.Mutex
	target   string
	changed  *sync.Cond
	listener net.Listener // nil while refusing
	holding  bool
	flows    map[*flow]struct{}
}

// A flow is one client's connection.
type flow struct {
	client       net.Conn
	target       string
	dead, closed bool
}

// NewProxy starts a proxy to target.
func NewProxy(target string) (*Proxy, error) {
	l, err := Listen()
	if err != nil {
		return nil, err
	}
	p := &Proxy{addr: l.Addr().String(), target: target, listener: l, flows: map[*flow]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	go p.accept(l)
	return p, nil
}

// Addr returns the host:port to connect to.
func (p *Proxy) Addr() string { return p.addr }

// Refuse closes the port and every connection, as a dead process does.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	for f := range p.flows {
		p.end(f)
	}
}

// Blackhole lets nothing through and closes nothing, as a network that drops
// packets does. What was sent meanwhile arrives after Heal.
func (p *Proxy) Blackhole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holding = true
}

// Sever silences the present connections for good, as a firewall that has
// forgotten them does. New ones work.
func (p *Proxy) Sever() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for f := range p.flows {
		f.dead = true
	}
}

// Redirect sends new connections to another target, as a name does after a failover.
func (p *Proxy) Redirect(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Heal undoes Refuse and Blackhole.
func (p *Proxy) Heal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holding = false
	p.changed.Broadcast()
	if p.listener != nil {
		return nil
	}
	l, err := net.Listen("tcp", p.addr)
	if err != nil {
		return err
	}
	p.listener = l
	go p.accept(l)
	return nil
}

// Close ends the proxy.
func (p *Proxy) Close() { p.Refuse() }

func (p *Proxy) accept(l net.Listener) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		f := &flow{client: client, target: p.target}
		p.flows[f] = struct{}{}
		if p.listener != l {
			p.end(f)
		}
		p.mu.Unlock()
		go p.forward(f)
	}
}

func (p *Proxy) forward(f *flow) {
	var server net.Conn
	if p.await(f) {
		server, _ = net.Dial("tcp", f.target) // on failure the client is hung up on
	}
	if server != nil {
		defer server.Close()
		done := make(chan struct{}, 2)
		go p.pipe(f, server, f.client, done)
		go p.pipe(f, f.client, server, done)
		<-done
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.end(f)
}

func (p *Proxy) pipe(f *flow, to, from net.Conn, done chan<- struct{}) {
	defer func() { done <- struct{}{} }()
	buf := make([]byte, 16<<10)
	for {
		n, readErr := from.Read(buf)
		if !p.await(f) {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// await blocks while the flow is silenced, and reports whether it is still open.
func (p *Proxy) await(f *flow) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for (p.holding || f.dead) && !f.closed {
		p.changed.Wait()
	}
	return !f.closed
}

func (p *Proxy) end(f *flow) {
	f.closed = true
	_ = f.client.Close()
	delete(p.flows, f)
	p.changed.Broadcast()
}

// A Link is one client's network path to a set of servers: a proxy for each.
type Link []*Proxy

// NewLink starts a proxy to each target.
func NewLink(targets []string) (Link, error) {
	var link Link
	for _, target := range targets {
		p, err := NewProxy(target)
		if err != nil {
			link.Close()
			return nil, err
		}
		link = append(link, p)
	}
	return link, nil
}

// Addrs returns the addresses to connect to.
func (l Link) Addrs() []string {
	var addrs []string
	l.each(func(p *Proxy) { addrs = append(addrs, p.addr) })
	return addrs
}

// Refuse calls [Proxy.Refuse] on the whole link.
func (l Link) Refuse() { l.each((*Proxy).Refuse) }

// Blackhole calls [Proxy.Blackhole] on the whole link.
func (l Link) Blackhole() { l.each((*Proxy).Blackhole) }

// Close ends the proxies.
func (l Link) Close() { l.each((*Proxy).Close) }

// Heal calls [Proxy.Heal] on the whole link.
func (l Link) Heal() (err error) {
	l.each(func(p *Proxy) { err = errors.Join(err, p.Heal()) })
	return err
}

func (l Link) each(do func(*Proxy)) {
	for _, p := range l {
		do(p)
	}
}

// Cuts names the two ways to lose a link.
var Cuts = map[string]func(Link){"refused": Link.Refuse, "blackholed": Link.Blackhole}
