package gray

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"time"
)

// This file acts as a kubelet and kube-proxy do, with the settings of examples/server/deploy.yaml.

const (
	startupPeriod    = time.Second
	readinessPeriod  = 2 * time.Second
	probeTimeout     = time.Second
	failureThreshold = 2
)

// probe is the kubelet's work for one pod.
func (f *Fleet) probe(ctx context.Context, p *pod) {
	transport := &http.Transport{DialContext: DialFunc(f.world.Dial).forHTTP, DisableKeepAlives: true}
	client := &http.Client{Transport: transport, Timeout: probeTimeout}
	passes := func(path string) bool {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.spec.Addrs[probePort]+path, nil)
		if err != nil {
			f.fail(err)
			return false
		}
		req.Header.Set("User-Agent", "kube-probe/1.34")
		resp, err := client.Do(req)
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		return resp.StatusCode < http.StatusBadRequest
	}
	for !passes("/startupz") {
		if !sleep(ctx, startupPeriod) {
			return
		}
	}
	for failures := 0; ; {
		next := time.Now().Add(readinessPeriod)
		if passes("/readyz") {
			failures = 0
			f.setReady(p, true)
		} else {
			failures++
		}
		if failures == failureThreshold {
			f.setReady(p, false)
		}
		if !sleep(ctx, time.Until(next)) {
			return
		}
	}
}

func (f *Fleet) setReady(p *pod, ready bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ready && !p.hasLeft {
		p.lastPass = time.Now()
	}
	if ready == p.ready {
		return
	}
	p.ready = ready
	p.hasLeft = p.hasLeft || !ready
	f.publishLocked(p)
}

// publishLocked lets the balancers know of a pod's state, a moment later.
func (f *Fleet) publishLocked(p *pod) {
	inService := p.ready && !p.terminating
	time.AfterFunc(endpointsLag, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		p.inService = inService
	})
}

// endpoints returns the pods that get new connections.
func (f *Fleet) endpoints() []*pod {
	f.mu.Lock()
	defer f.mu.Unlock()
	var pods []*pod
	for _, p := range f.pods {
		if p.inService {
			pods = append(pods, p)
		}
	}
	return pods
}

func addrsOf(pods []*pod, which port) []string {
	var addrs []string
	for _, p := range pods {
		addrs = append(addrs, p.spec.Addrs[which])
	}
	return addrs
}

// dialService connects to one of the endpoints. Like kube-proxy, it only changes a new connection's
// destination, and has no part in that connection afterwards.
func (f *Fleet) dialService(ctx context.Context, which port) (net.Conn, error) {
	addrs := addrsOf(f.endpoints(), which)
	if len(addrs) == 0 {
		return nil, errors.New("connection refused: the Service has no endpoints")
	}
	f.mu.Lock()
	pick := f.turn[which] % len(addrs)
	f.turn[which]++
	if f.random {
		pick = rand.N(len(addrs))
	}
	f.mu.Unlock()
	return f.world.Dial(ctx, addrs[pick])
}

// pickAtRandom ends the even spread of the first connections.
func (f *Fleet) pickAtRandom() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.random = true
}

// expose gives the Service an address, for clients in other processes.
func (f *Fleet) expose(which port) (addr string, _ error) {
	listener, err := f.world.Listen()
	if err != nil {
		return "", err
	}
	context.AfterFunc(f.ctx, func() { _ = listener.Close() })
	f.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				f.fail(err) // This has no effect if the cell has ended.
				return
			}
			f.running.Go(func() { f.relay(client, which) })
		}
	})
	return listener.Addr().String(), nil
}

// relay closes both sides when either ends, for whatever reason.
func (f *Fleet) relay(client net.Conn, which port) {
	defer client.Close()
	server, err := f.dialService(f.ctx, which)
	if err != nil {
		return
	}
	f.running.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	})
	_, _ = io.Copy(client, server)
}

// follow calls update with the endpoints at once, and again whenever they change, as an ingress
// controller or a resolver would. It returns the first call's error; a later one spoils the cell.
func (f *Fleet) follow(which port, update func(addrs []string) error) error {
	known := addrsOf(f.endpoints(), which)
	if err := update(known); err != nil {
		return err
	}
	f.running.Go(func() {
		for sleep(f.ctx, controllerPause) {
			addrs := addrsOf(f.endpoints(), which)
			if slices.Equal(addrs, known) {
				continue
			}
			known = addrs
			if err := update(addrs); err != nil {
				f.fail(err)
			}
		}
	})
	return nil
}
