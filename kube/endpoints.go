package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/checkkit"
	"github.com/health/health/kube/internal/watchdog"
)

// EndpointsConfig configures [Endpoints]. Namespace and Service are required.
type EndpointsConfig struct {
	// Namespace and Service name the Service whose pods are wanted.
	Namespace, Service string

	// Port is the name of one of the Service's ports. Empty means the only one that it
	// has at the start, even if it gets more.
	Port string

	// Family is "IPv4" or "IPv6". Only one is used, so that a dual-stack pod counts
	// once. Empty means IPv4, unless only IPv6 addresses are listed.
	Family discoveryv1.AddressType

	// Backends is kept up to date by Run; do not call its Update yourself. Nil
	// means that only [Endpoints.Peers] is wanted.
	Backends *backends.Set

	// MaxLag is as in [CacheConfig]. Zero means 3m.
	MaxLag time.Duration
}

// Endpoints follows the EndpointSlices of one Service, for a [backends.Set] and
// for a witness. While the API server is away, both keep the last known list. It
// needs permission to list and watch endpointslices in the group discovery.k8s.io,
// in the Service's namespace. It is safe for concurrent use.
//
// It is also a checker that the list is current, in the manner of a [Cache].
type Endpoints struct {
	cfg     EndpointsConfig
	client  kubernetes.Interface
	cache   atomic.Pointer[Cache] // It checks the informer of the latest Run.
	running atomic.Bool
	current atomic.Pointer[podList] // It is nil until the first list has been applied.
}

// NewEndpoints starts nothing: call [Endpoints.Run].
func NewEndpoints(client kubernetes.Interface, cfg EndpointsConfig) (*Endpoints, error) {
	// A namespace that is read from a file often ends in a newline.
	cfg.Namespace = strings.TrimSpace(cfg.Namespace)
	cfg.Service = strings.TrimSpace(cfg.Service)
	cfg.Port = strings.TrimSpace(cfg.Port)
	err := cfg.validate()
	if client == nil {
		err = errors.Join(errors.New("kube.NewEndpoints needs a client"), err)
	}
	if err != nil {
		return nil, err
	}
	return &Endpoints{cfg: cfg, client: client}, nil
}

func (cfg EndpointsConfig) validate() error {
	var errs []error
	expect := func(ok bool, field, want, got string) {
		if !ok {
			errs = append(errs, fmt.Errorf("kube: EndpointsConfig.%s must be %s, not %q", field, want, got))
		}
	}
	isName := func(s string) bool { return len(validation.IsDNS1123Label(s)) == 0 }
	expect(isName(cfg.Namespace), "Namespace", "the name of a namespace", cfg.Namespace)
	expect(isName(cfg.Service), "Service", "a Service's name, without a domain or port", cfg.Service)
	expect(cfg.Port == "" || isName(cfg.Port), "Port", "the name of a Service's port", cfg.Port)
	isIP := cfg.Family == discoveryv1.AddressTypeIPv4 || cfg.Family == discoveryv1.AddressTypeIPv6
	expect(cfg.Family == "" || isIP, "Family", "IPv4, IPv6 or empty", string(cfg.Family))
	errs = append(errs, checkkit.ValidateWait("kube: EndpointsConfig.MaxLag", cfg.MaxLag))
	return errors.Join(errs...)
}

// Run follows the slices until ctx ends, and returns the context's error. It
// outlasts any trouble with the API server, which Check reports. It also ends if it
// finds Backends closed. It may be called again once it has returned.
func (e *Endpoints) Run(ctx context.Context) error {
	if e.running.Swap(true) {
		return errors.New("kube: Endpoints.Run is already running")
	}
	defer e.running.Store(false)
	informer := e.newInformer()
	changed, err := changesOf(informer)
	if err != nil {
		return err
	}
	var informing sync.WaitGroup
	defer informing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	informing.Go(func() { informer.Run(ctx.Done()) })
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return ctx.Err()
	}
	return e.follow(ctx, informer.GetStore(), changed)
}

// newInformer returns an informer of the Service's slices, and makes it the one that Check is about.
func (e *Endpoints) newInformer() cache.SharedIndexInformer {
	namespace := e.cfg.Namespace
	tweak := func(opts *metav1.ListOptions) {
		opts.LabelSelector = discoveryv1.LabelServiceName + "=" + e.cfg.Service
	}
	informer := discoveryinformers.NewFilteredEndpointSliceInformer(e.client, namespace, 0, cache.Indexers{}, tweak)
	watch := e.client.DiscoveryV1().EndpointSlices(namespace).Watch
	e.cache.Store(NewCache(informer, watch, CacheConfig{Tweak: tweak, MaxLag: e.cfg.MaxLag}))
	return informer
}

// changesOf returns a channel that holds a value when the informer's store has changed since one was last taken.
func changesOf(informer cache.SharedInformer) (<-chan struct{}, error) {
	changed := make(chan struct{}, 1)
	note := func(any) { // client-go's handlers take this type.
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    note,
		DeleteFunc: note,
		UpdateFunc: func(_, object any) { note(object) },
	})
	return changed, err
}

// follow applies each new list of pods, until ctx ends or the backends refuse one.
func (e *Endpoints) follow(ctx context.Context, store cache.Store, changed <-chan struct{}) error {
	pods := e.list(store)
	for ctx.Err() == nil {
		reconsider, err := e.feed(pods)
		if err != nil {
			return fmt.Errorf("kube: updating the backends of %s: %w", e.name(), err)
		}
		e.current.Store(pods)
		select {
		case <-changed:
			pods = e.list(store)
		case <-reconsider:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (e *Endpoints) name() string { return "Service " + e.cfg.Namespace + "/" + e.cfg.Service }

// list returns what the slices in store say now.
func (e *Endpoints) list(store cache.Store) *podList {
	var all []*discoveryv1.EndpointSlice
	for _, object := range store.List() {
		all = append(all, object.(*discoveryv1.EndpointSlice))
	}
	var port chosenPort
	if before := e.current.Load(); before != nil {
		port = before.port
	}
	return newPodList(all, e.cfg.Family, e.cfg.Port, port)
}

// feed updates the backends. If the last resort depends on their probes, it
// returns a channel that is closed when it should be called again.
func (e *Endpoints) feed(pods *podList) (reconsider <-chan struct{}, err error) {
	set := e.cfg.Backends
	if set == nil {
		return nil, nil
	}
	if len(pods.ready) > 0 || len(pods.lastResort) == 0 {
		return nil, set.Update(pods.ready, pods.notReady)
	}
	// No pod is ready. Terminating ones are the last resort, unless the set has admitted a new one early.
	inUse := set.Snapshot()
	before := e.current.Load()
	for addr := range inUse.All() {
		// A pod that was ready until now is in use for that reason, and was not admitted early.
		if before != nil && before.isNotReady(addr) && pods.isNotReady(addr) {
			return inUse.Changed(), set.Update(nil, pods.notReady)
		}
	}
	return inUse.Changed(), set.Update(pods.lastResort, pods.notReady)
}

// Check reports what [Cache.Check] does. Pods that lack the
// configured port or family fail every probe but Liveness, and a Service without
// slices is a warning. Whether any pod is usable is for [backends.Set.Check] to say.
func (e *Endpoints) Check(ctx context.Context) error {
	if err := e.verdict(ctx); err != nil {
		return fmt.Errorf("%s: %w", e.name(), err)
	}
	return nil
}

// verdict returns the gravest thing that is wrong with the cache or with the pods in it.
func (e *Endpoints) verdict(ctx context.Context) error {
	incurable := func(err error) error { return watchdog.ForProbe(ctx, watchdog.Incurable{Err: err}) }
	sliceCache := e.cache.Load()
	if sliceCache == nil {
		return incurable(watchdog.Because("not running", "Endpoints.Run has not been called"))
	}
	cacheErr := sliceCache.Check(ctx)
	pods := e.current.Load()
	switch {
	case !health.OutcomeOf(cacheErr).Works():
		return cacheErr
	case pods != nil && pods.mismatch != nil:
		return incurable(health.WithReason(pods.mismatch, "no such port"))
	case cacheErr != nil:
		return cacheErr
	case pods == nil:
		return incurable(watchdog.Because("not synced", "the first list has not been applied yet"))
	case pods.port.several:
		return health.Degraded(watchdog.Because("several ports",
			"it has gained a port; set EndpointsConfig.Port to %q, or the next process will not start", pods.port.name))
	case pods.sliceCount == 0:
		return health.Degraded(watchdog.Because("no endpoints",
			"it has no EndpointSlice; see that it exists, and has a selector"))
	}
	return nil
}
