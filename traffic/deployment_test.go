package traffic_test

import (
	"slices"
	"time"
)

// A deployment is a model of Kubernetes' controller of that name.
type deployment struct {
	w                     *world
	replicas              int
	surge, maxUnavailable int
	minReady              time.Duration

	version    string
	start      func(version string) *pod
	readySince map[*pod]time.Time
}

// A strategy says how a deployment replaces its pods.
type strategy func(*deployment)

func exampleStrategy(d *deployment) { d.surge = 1 }

func defaultStrategy(d *deployment) { d.surge, d.maxUnavailable = (d.replicas+3)/4, d.replicas/4 }

// deploy begins a rollout. start makes each new pod.
func (w *world) deploy(replicas int, s strategy, version string, start func(version string) *pod) *deployment {
	d := &deployment{w: w, replicas: replicas, version: version, start: start, readySince: map[*pod]time.Time{}}
	s(d)
	for _, p := range w.ready {
		d.readySince[p] = time.Now().Add(-time.Hour)
	}
	w.everySecond = d.reconcile
	return d
}

// build returns a function that starts pods with a handler.
func (w *world) build(h handler) func(string) *pod {
	return func(version string) *pod { return w.addPod(version, h) }
}

// pods returns those that are not being deleted, of the wanted version or of the others.
func (d *deployment) pods(wanted bool) []*pod {
	return slices.DeleteFunc(slices.Clone(d.w.pods), func(p *pod) bool {
		return !p.deletedAt.IsZero() || (p.version == d.version) != wanted
	})
}

func (d *deployment) available(pods []*pod) (n int) {
	for _, p := range pods {
		if p.inService && time.Since(d.readySince[p]) >= d.minReady {
			n++
		}
	}
	return n
}

// reconcile deletes old pods that are unready first, and others while more than the least are available.
func (d *deployment) reconcile() {
	for _, p := range d.w.pods {
		if !p.inService {
			d.readySince[p] = time.Now()
		}
	}
	fresh, old := d.pods(true), d.pods(false)
	least := d.replicas - d.maxUnavailable
	room := len(old) + d.available(fresh) - least
	for _, p := range old {
		if !p.inService && room > 0 {
			p.delete()
			room--
		}
	}
	for _, p := range d.pods(false) {
		if room > 0 && d.available(d.pods(false))+d.available(fresh) > least {
			p.delete()
		}
	}
	for n := len(fresh); n < d.replicas && n+len(d.pods(false)) < d.replicas+d.surge; n++ {
		d.start(d.version)
	}
}

func (d *deployment) isComplete() bool {
	return len(d.pods(false)) == 0 && d.available(d.pods(true)) == d.replicas
}
