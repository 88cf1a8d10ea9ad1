package gray

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file is a Deployment: its pods, and a small model of its controller.

const (
	// endpointsLag is how long the news of a pod takes to reach the balancers.
	endpointsLag = 500 * time.Millisecond

	// controllerPause is the time between two looks at the pods.
	controllerPause = 100 * time.Millisecond
)

// A Fleet is a Deployment and its Service.
type Fleet struct {
	ctx      context.Context         // It ends with the cell.
	fail     context.CancelCauseFunc // It ends the cell with an error.
	world    World
	column   Column
	name     string
	dir      string
	template Spec
	first    *pod // A fault of one replica happens to this one.
	running  sync.WaitGroup

	mu     sync.Mutex
	pods   []*pod // These have not ended.
	made   int
	turn   [portCount]int // This counts the connections that were dealt out in turn.
	random bool           // New connections go to a random pod, and no longer to each in turn.
}

type pod struct {
	spec      Spec
	version   string
	listeners []net.Listener
	process   Process

	// The fleet's mutex guards the rest.
	ready       bool
	terminating bool
	inService   bool      // This follows the two above, after endpointsLag.
	lastPass    time.Time // This is the last probe that passed before it first turned unready.
	hasLeft     bool
}

// start makes the first pods, and waits until all are in the Service.
func (f *Fleet) start() error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	if err := f.addPods(replicas, "v1", Fault{}); err != nil {
		return err
	}
	f.first = f.listPods()[0]
	for limit := time.Now().Add(2 * time.Minute); len(f.endpoints()) < replicas; {
		if time.Now().After(limit) {
			return fmt.Errorf("only %d pods of %s have turned ready", len(f.endpoints()), f.name)
		}
		if !sleep(f.ctx, controllerPause) {
			return context.Cause(f.ctx)
		}
	}
	return nil
}

func (f *Fleet) listPods() []*pod {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.pods)
}

func (f *Fleet) addPods(count int, version string, fault Fault) error {
	var added []*pod
	for range count {
		p, err := f.newPod(version, fault)
		if err != nil {
			return err
		}
		added = append(added, p)
	}
	if err := f.changePods(func(pods []*pod) []*pod { return append(pods, added...) }); err != nil {
		return err
	}
	for _, p := range added {
		process, err := f.world.Start(p.spec, f.column, p.listeners)
		if err != nil {
			return err
		}
		p.process = process
		f.running.Go(func() { f.supervise(p) })
	}
	return nil
}

func (f *Fleet) newPod(version string, fault Fault) (*pod, error) {
	f.made++
	p := &pod{spec: f.template, version: version}
	for i := range portCount {
		listener, err := f.world.Listen()
		if err != nil {
			return nil, err
		}
		p.listeners = append(p.listeners, listener)
		p.spec.Addrs[i] = listener.Addr().String()
	}
	p.spec.Name = fmt.Sprint(f.name, "-", f.made)
	p.spec.Column = f.column.Name
	p.spec.Fault = fault
	p.spec.PodDir = filepath.Join(f.dir, p.spec.Name)
	p.spec.Env = map[string]string{
		"HEALTH_PROBE_ADDR": p.spec.Addrs[probePort],
		"HEALTH_PEER_TOKEN": "the-token-of-" + f.name,
		"HEALTH_DIRS":       f.dir + "," + p.spec.PodDir,
		"HEALTH_VERSION":    version,
	}
	return p, os.Mkdir(p.spec.PodDir, 0o700)
}

// changePods also rewrites HEALTH_PEERS, whose file stands for the name of a headless Service.
func (f *Fleet) changePods(change func([]*pod) []*pod) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pods = change(f.pods)
	var peers []string
	for _, p := range f.pods {
		peers = append(peers, p.spec.Addrs[probePort])
	}
	if len(peers) < 2 { // One address would be taken for a name to look up.
		return nil
	}
	return replaceFile(filepath.Join(f.dir, "HEALTH_PEERS"), strings.Join(peers, ","))
}

// replaceFile lets no reader see half of the text.
func replaceFile(path, text string) error {
	draft := filepath.Join(filepath.Dir(path), ".draft")
	if err := os.WriteFile(draft, []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// supervise probes a pod until its process ends. An end that nobody asked for spoils the cell.
func (f *Fleet) supervise(p *pod) {
	stopKilling := context.AfterFunc(f.ctx, p.process.Kill)
	defer stopKilling()
	alive, ended := context.WithCancel(f.ctx)
	f.running.Go(func() { f.probe(alive, p) })
	exit := p.process.Wait()
	ended()

	err := f.changePods(func(pods []*pod) []*pod {
		if !p.terminating {
			f.fail(fmt.Errorf("the replica %s has ended by itself (%w)", p.spec.Name, exit))
		}
		return slices.DeleteFunc(pods, func(other *pod) bool { return other == p })
	})
	if err != nil {
		f.fail(err)
	}
}

// OrderMaintenance takes the first replica out, as its annotation would.
func (f *Fleet) OrderMaintenance() {
	if err := replaceFile(filepath.Join(f.first.spec.PodDir, maintenanceFile), "true"); err != nil {
		f.fail(err)
	}
}

// RollOut begins to replace the pods by those of another version, with maxSurge 1 and maxUnavailable 0.
func (f *Fleet) RollOut(version string, fault Fault) {
	f.running.Go(func() {
		for sleep(f.ctx, controllerPause) {
			if !f.scaleDown(version) {
				continue
			}
			if err := f.addPods(1, version, fault); err != nil {
				f.fail(err)
			}
		}
	})
}

// scaleDown deletes an old pod if one can be spared, and reports whether there is room for a new one.
// Like Kubernetes, it deletes an unready pod first, and does not count those that are terminating.
func (f *Fleet) scaleDown(version string) (hasRoom bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var old []*pod
	fresh, freshReady := 0, 0
	for _, p := range f.pods {
		switch {
		case p.terminating:
		case p.version != version:
			old = append(old, p)
		case p.ready:
			fresh++
			freshReady++
		default:
			fresh++
		}
	}
	if len(old) > 0 && len(old)+freshReady > replicas {
		unready := slices.IndexFunc(old, func(p *pod) bool { return !p.ready })
		doomed := old[max(unready, 0)]
		doomed.terminating = true
		doomed.process.Terminate()
		f.publishLocked(doomed)
	}
	return fresh < replicas && len(old)+fresh <= replicas
}
