package backends_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health/backends"
	"github.com/health/health/httpprobe"
)

// A fate is what a probe of an address meets.
type fate int

const (
	alive fate = iota
	refusing
	unavailable // 503, as from a mesh
	broken      // 500, which only the pod itself would say
	silent
	late // passes, long after the timeout
	fates
)

// With the default timings, the dead are out within the first of these, and the
// living in use within the second.
const (
	outWithin = 500 * time.Millisecond
	inWithin  = 3 * time.Second
)

// A world is the model: what Kubernetes says and what is so, and since when.
type world struct {
	cfg             backends.Config
	ready, notReady []string
	changed         time.Time
	demoted         map[string]bool      // it is ready, or has been not ready ever since
	doubted         map[string]time.Time // since when each is both dead and unconfirmed

	mu    sync.Mutex // for probes, which read fates
	fates map[string]fate
}

func (w *world) probe(ctx context.Context, addr string) error {
	w.mu.Lock()
	met := w.fates[addr]
	w.mu.Unlock()
	switch met {
	case refusing:
		return errRefused
	case unavailable:
		return &httpprobe.StatusError{Code: 503}
	case broken:
		return &httpprobe.StatusError{Code: 500}
	case silent:
		<-ctx.Done()
		return ctx.Err()
	case late:
		time.Sleep(time.Second)
	default:
	}
	return nil
}

// candidates are the pods that may get traffic at all.
func (w *world) candidates() []string {
	if w.cfg.NoEarlyAdmission {
		return w.ready
	}
	return slices.Concat(w.ready, w.notReady)
}

func (w *world) confirmed(addr string) bool {
	return slices.Contains(w.ready, addr) || addr == service && len(w.ready) > 0
}

// change makes one random change, and describes it.
func (w *world) change(rng *rand.Rand, pods []string) (did string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	pod := pods[rng.IntN(len(pods))]
	switch kind := rng.IntN(10); {
	case kind == 0:
		w.ready, w.notReady = nil, nil
	case kind == 1: // a mesh arrives
		for _, addr := range pods {
			w.fates[addr] = []fate{refusing, unavailable, silent}[rng.IntN(3)]
		}
		w.fates[service] = alive
	case kind < 6:
		is := func(addr string) bool { return addr == pod }
		w.ready, w.notReady = slices.DeleteFunc(w.ready, is), slices.DeleteFunc(w.notReady, is)
		to := []*[]string{&w.ready, &w.notReady, &w.notReady, new([]string)}[rng.IntN(4)]
		*to = append(*to, pod)
	default:
		if kind == 6 {
			pod = service
		}
		w.fates[pod] = fate(rng.IntN(2) * rng.IntN(int(fates)))
	}
	w.changed = time.Now()
	for _, addr := range pods {
		w.demoted[addr] = slices.Contains(w.ready, addr) || w.demoted[addr] && slices.Contains(w.notReady, addr)
	}
	for _, addr := range append(list(service), pods...) {
		if w.fates[addr] == alive || w.confirmed(addr) {
			delete(w.doubted, addr)
		} else if w.doubted[addr].IsZero() {
			w.doubted[addr] = w.changed
		}
	}
	return fmt.Sprint("ready ", w.ready, ", not ready ", w.notReady, ", fates ", w.fates)
}

// fault says which rule the addresses in use break, if any.
func (w *world) fault(used []string) string {
	pods, viaService := w.candidates(), slices.Contains(used, service)
	for i, addr := range used {
		switch since, doubted := w.doubted[addr]; {
		case slices.Contains(used[:i], addr):
			return addr + " is there twice"
		case addr == service && (w.cfg.Mesh == backends.MeshOff || len(pods) == 0 || len(used) > 1),
			addr != service && (w.cfg.Mesh == backends.MeshOn || !slices.Contains(pods, addr)):
			return addr + " must not be used"
		case doubted && time.Since(since) > outWithin:
			return addr + " is dead and unconfirmed"
		}
	}
	settled := time.Since(w.changed) >= inWithin
	direct := w.cfg.Mesh != backends.MeshOn && !viaService
	for _, addr := range pods {
		trusted := w.cfg.Mesh == backends.MeshOff && w.confirmed(addr)
		mayBeHeld := w.demoted[addr] && !w.confirmed(addr)
		if (trusted || settled && direct && w.fates[addr] == alive && !mayBeHeld) && !slices.Contains(used, addr) {
			return addr + " should be in use"
		}
	}
	noMesh := slices.ContainsFunc(pods, func(addr string) bool { return w.fates[addr] == broken || w.fates[addr] == alive && w.demoted[addr] })
	serviceWould := w.cfg.Mesh == backends.MeshOn || w.cfg.Mesh == backends.MeshAuto && !noMesh
	if settled && serviceWould && len(pods) > 0 && w.fates[service] == alive && len(used) == 0 {
		return "the Service should be in use"
	}
	return ""
}

func TestTheSetAgreesWithAModel(t *testing.T) {
	for name, mesh := range map[string]backends.Mesh{"off": backends.MeshOff, "on": backends.MeshOn, "auto": backends.MeshAuto} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(60) {
				synctest.Test(t, func(t *testing.T) { followModel(t, mesh, seed) })
			}
		})
	}
}

func followModel(t *testing.T, mesh backends.Mesh, seed uint64) {
	rng := rand.New(rand.NewPCG(seed, 0))
	w := &world{fates: map[string]fate{}, doubted: map[string]time.Time{}, demoted: map[string]bool{}}
	w.cfg = backends.Config{Mesh: mesh, NoEarlyAdmission: seed%5 == 0, Probe: w.probe}
	r, pods := newRig(t, w.cfg), many(1+rng.IntN(4))
	defer time.Sleep(time.Second) // for late probes to return
	defer r.Close()
	for step := range 60 {
		ready, notReady := slices.Clone(w.ready), slices.Clone(w.notReady)
		state := w.change(rng, pods)
		if !slices.Equal(ready, w.ready) || !slices.Equal(notReady, w.notReady) {
			r.update(w.ready, w.notReady...)
		}
		pauses := []time.Duration{0, 70 * time.Millisecond, 190 * time.Millisecond, 250 * time.Millisecond, inWithin}
		for _, pause := range pauses[:1+rng.IntN(len(pauses))] {
			used := r.after(pause)
			require.Empty(t, w.fault(used), "seed %d, step %d: %s; in use %v", seed, step, state, used)
		}
	}
}
