//go:build unix

package operator_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/yaml"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab/shop"
	"github.com/health/health/kube/ctrlhealth"
)

const shopManifests = `
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: shops.GROUP}, spec: {
  group: GROUP, scope: Namespaced, names: {kind: Shop, plural: shops},
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "URL/convert", caBundle: CA}}},
  versions: [{name: v1, served: true, storage: true, schema: SCHEMA}, {name: v2, served: true, storage: false, schema: SCHEMA}]}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: tills.GROUP}, spec: {
  group: GROUP, scope: Namespaced, names: {kind: Till, plural: tills}, versions: [{name: v2, served: true, storage: true, schema: SCHEMA}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: GROUP}, webhooks: [{
  name: shops.GROUP, admissionReviewVersions: [v1], sideEffects: None, clientConfig: {url: "URL/validate-DASHED-v1-shop", caBundle: CA},
  rules: [{apiGroups: [GROUP], apiVersions: [v1], operations: [CREATE], resources: [shops]}]}]}`

// A deployment is the one replica of the shop operator, behind a Service.
type deployment struct {
	scene
	replica replica // has no registry with the plain manager
	mgr     ctrl.Manager
	group   string
	url     string
	admin   client.Client
	proxy   *lab.Proxy
	shops   shop.Reconciler
	refuse  atomic.Pointer[func(*http.Request) bool] // the requests that get 429
}

func (s scene) deploy(ours bool) *deployment {
	opts, hook, service, certs := s.options(), lab.Addr(s), proxyTo(s, ""), s.TempDir()
	d := &deployment{scene: s, group: s.ns + ".example.com", url: "http://" + opts.HealthProbeBindAddress}
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	require.NoError(s, errors.Join(err, os.WriteFile(filepath.Join(certs, "tls.crt"), certificate, 0o600), os.WriteFile(filepath.Join(certs, "tls.key"), key, 0o600)))
	d.admin, err = client.New(s.server.Admin(), client.Options{})
	require.NoError(s, err)
	filled := strings.NewReplacer("GROUP", d.group, "DASHED", strings.ReplaceAll(d.group, ".", "-"), "URL", "https://"+service.Addr(),
		"CA}", base64.StdEncoding.EncodeToString(certificate)+"}", "SCHEMA", "{openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}")
	manifests := strings.Split(filled.Replace(shopManifests), "---")
	create := func(manifest string) {
		var object unstructured.Unstructured
		require.NoError(s, yaml.Unmarshal([]byte(manifest), &object))
		require.NoError(s, d.admin.Create(s.Context(), &object))
	}
	create(manifests[0])
	create(manifests[1])
	lab.Await(s, "a shop is there before the operator", func() bool { return d.add("Shop", "first", 1) == nil })
	lab.Await(s, "a till too", func() bool { return d.add("Till", "first", 1) == nil })
	create(manifests[2])

	cfg := s.server.User(s, s.ns, rbacv1.PolicyRule{APIGroups: []string{d.group}, Resources: []string{"shops", "tills"}, Verbs: []string{"list", "watch"}})
	cfg, d.proxy = s.stallable(cfg)
	cfg.Wrap(d.throttling)
	_, port, _ := net.SplitHostPort(hook)
	number, _ := strconv.Atoi(port)
	opts.WebhookServer = webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: number, CertDir: certs})
	opts.LeaderElectionConfig, opts.Cache.DefaultLabelSelector = s.user("election"), nil
	shop.AddToScheme(opts.Scheme, d.group)
	opts.Scheme.AddKnownTypeWithName(d.object("Till", "").GroupVersionKind(), new(till))
	opts.Scheme.AddKnownTypeWithName(d.object("TillList", "").GroupVersionKind(), new(tillList))
	d.start(ours, cfg, opts)

	s.background(func(ctx context.Context) error { // the Service has the pod only while that is ready
		for ready := false; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if now := lab.Answers(d.url+"/readyz", 200)(); now && !ready {
				service.Redirect(hook)
				ready = service.Heal() == nil
			} else if !now {
				service.Refuse()
				ready = false
			}
		}
		return nil
	})
	d.awaitReconcile("first")
	return d
}

func proxyTo(s scene, addr string) *lab.Proxy { return lab.LinkFor(s, addr)[0] }

// A till is a secondary kind, which needs no conversion.
type (
	till     struct{ shop.V2 }
	tillList struct {
		metav1.TypeMeta `json:",inline"`
		metav1.ListMeta `json:"metadata"`
		Items           []till `json:"items"`
	}
)

// Nothing here changes what it reads, so copies may share.
func (t *till) DeepCopyObject() runtime.Object     { return new(*t) }
func (l *tillList) DeepCopyObject() runtime.Object { return new(*l) }

func (d *deployment) start(ours bool, cfg *rest.Config, opts ctrl.Options) {
	var err error
	if ours {
		d.replica = d.scene.replica()
		d.mgr, err = ctrlhealth.NewManager(d.replica.Registry, cfg, opts, short)
	} else {
		d.mgr, err = ctrl.NewManager(cfg, opts)
	}
	require.NoError(d, err)
	lab.Await(d, "the CRD is known", func() bool {
		_, err := d.mgr.GetRESTMapper().RESTMapping(d.object("Shop", "").GroupVersionKind().GroupKind(), "v2")
		return err == nil
	})
	require.NoError(d, shop.Setup(d.Context(), d.mgr, &d.shops))
	require.NoError(d, d.mgr.AddHealthzCheck("informer sync", func(*http.Request) error { return nil }))
	d.background(d.mgr.Start)
}

func (d *deployment) throttling(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		if refuse := d.refuse.Load(); refuse != nil && (*refuse)(req) {
			w := httptest.NewRecorder()
			w.WriteHeader(http.StatusTooManyRequests)
			return w.Result(), nil
		}
		return next.RoundTrip(req)
	})
}

func (d *deployment) object(kind, name string) *unstructured.Unstructured {
	version := map[bool]string{true: "/v1", false: "/v2"}[kind == "Shop"]
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": d.group + version, "kind": kind, "metadata": map[string]any{"name": name, "namespace": d.ns}}}
}

func (d *deployment) add(kind, name string, size any) error {
	object := d.object(kind, name)
	object.Object["size"], object.Object["tills"] = size, size
	return d.admin.Create(d.Context(), object)
}

func (d *deployment) awaitReconcile(name string) {
	d.Helper()
	lab.Await(d, name+" is reconciled", func() bool { _, seen := d.shops.Seen.Load(name); return seen })
}

// finds waits for a check of ours. The plain manager has none.
func (d *deployment) finds(check string, status health.Status, text string) {
	d.Helper()
	if d.replica.Registry != nil {
		d.replica.await(check, status, text)
	}
}

// serves holds that the replica is live, and that its admission webhook gets requests.
func (d *deployment) serves() {
	d.Helper()
	refuses := func() bool { return strings.Contains(fmt.Sprint(d.add("Shop", "bad", 1)), "that is a bad name") }
	lab.Await(d, "the webhook is in force", refuses)
	lab.Hold(d, 2*limit, "it serves", func() bool {
		time.Sleep(200 * time.Millisecond)
		return refuses() && lab.Answers(d.url+"/healthz", 200)()
	})
}

// incurable holds that a fault shows at the caches' URL, and takes nothing out of service.
func (d *deployment) incurable(text, reason string) {
	d.Helper()
	d.finds("caches", health.Fail, text)
	if code, body := lab.Get(d.url + "/readyz/caches"); d.replica.Registry != nil {
		require.Equal(d, 503, code)
		require.Contains(d, body, reason)
	}
	d.serves()
}

// curable holds that only our manager asks for a restart.
func (d *deployment) curable(check, text string) {
	d.Helper()
	if d.finds(check, health.Fail, text); d.replica.Registry == nil {
		d.serves()
	} else {
		require.True(d, lab.Answers(d.url+"/healthz", 503)())
	}
}

var shopFaults = map[string]func(*deployment){
	"it serves the conversion that its own cache needs": func(d *deployment) {
		d.serves()
		d.finds("caches", health.Pass, "")
		for path, code := range map[string]int{
			"/healthz/ping": 200, "/healthz/": 200, "/healthz/informer%20sync": 200, "/readyz/webhook": 200, "/readyz/webhook/": 200, "/readyz/ping": 404, "/healthz/none": 404,
		} {
			require.True(d, lab.Answers(d.url+path, code)(), path)
		}
		_, body := lab.Get(d.url + "/readyz?verbose&exclude=webhook")
		require.Contains(d, body, "webhook excluded: ok")
	},
	"a cached read of a forbidden kind": func(d *deployment) {
		ctx, cancel := context.WithTimeout(d.Context(), time.Second)
		defer cancel()
		require.Error(d, d.mgr.GetClient().Get(ctx, client.ObjectKey{Namespace: d.ns, Name: "x"}, new(corev1.Secret)))
		require.NoError(d, d.add("Shop", "stuck", 1)) // as a read without a limit would be
		d.finds("reconcile", health.Warn, "waiting for the cache of Secret")
		d.incurable("Secret: the informer has not synced: secrets is forbidden", "refused")
	},
	"a secondary CRD is deleted": func(d *deployment) {
		_, err := d.mgr.GetCache().GetInformer(d.Context(), d.object("Till", ""))
		require.NoError(d, err)
		crd := unstructured.Unstructured{Object: map[string]any{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}
		crd.SetName("tills." + d.group)
		require.NoError(d, d.admin.Delete(d.Context(), &crd))
		d.incurable("Till: the API server refuses", "refused")
	},
	"an object cannot be decoded": func(d *deployment) {
		_, err := d.mgr.GetCache().GetInformer(d.Context(), new(till))
		require.NoError(d, err)
		require.NoError(d, d.add("Till", "odd", "many"))
		d.incurable("cannot unmarshal string", "cannot decode")
		require.NoError(d, d.admin.Delete(d.Context(), d.object("Till", "odd")))
		d.finds("caches", health.Pass, "")
	},
	"the conversion fails": func(d *deployment) {
		require.NoError(d, d.add("Shop", "odd", "many"))
		d.incurable("V2: the API server", "")
	},
	"the informer's requests get 429": func(d *deployment) {
		d.refuse.Store(new(func(req *http.Request) bool { return req.URL.Query().Get("timeoutSeconds") != "1" }))
		d.proxy.Refuse()
		require.NoError(d, d.proxy.Heal())
		require.NoError(d, d.add("Shop", "second", 1))
		d.incurable("too many requests", "cannot list or watch")
		d.refuse.Store(nil)
		d.awaitReconcile("second")
		d.finds("caches", health.Pass, "")
	},
	"the watch stalls, and every other new one gets 429": func(d *deployment) {
		var watches atomic.Int32
		d.refuse.Store(new(func(*http.Request) bool { return watches.Add(1)%2 == 0 }))
		d.proxy.Sever()
		require.NoError(d, d.add("Shop", "second", 1))
		d.curable("watches", "the watch has stalled")
	},
	"a reconcile is stuck": func(d *deployment) {
		require.NoError(d, d.add("Shop", "stuck", 1))
		d.curable("reconcile", "stuck")
	},
	"the lease is lost": func(d *deployment) {
		d.steal()
		lab.Await(d, "the manager ends", func() bool { return !lab.Answers(d.url+"/healthz", 200)() })
	},
}

// restore needs the server to itself. A new etcd is one at an older revision.
func restore(s scene) {
	opts := s.options()
	opts.LeaderElection = false
	o := s.operator(s.server.Admin(), opts, ctrlhealth.Config{MaxLag: 3 * limit})
	o.works()
	for n := range 300 { // more revisions than a new server makes
		s.put(fmt.Sprint("old-", n), "shop")
	}
	o.stays(true, true) // after a watch of under a second, client-go lists again by itself
	s.server.Kill(s)
	s.server.ReplaceEtcd(s)
	s.server.Restart(s)
	o.await("watches", health.Fail, "ConfigMap: the informer is ahead of the API server")
	require.False(s, o.IsLive())
}

// manyInformers has one for each of 40 namespaces, and a MaxLag that makes all due at once.
func manyInformers(s scene) {
	opts, cfg := s.options(), s.server.Admin()
	opts.LeaderElection = false
	for n := range 40 {
		opts.Cache.DefaultNamespaces[fmt.Sprint("empty-", n)] = opts.Cache.DefaultNamespaces[s.ns]
	}
	var watches atomic.Int32
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.URL.Query().Get("timeoutSeconds") == "1" {
				watches.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	o := s.operator(cfg, opts, short)
	o.works()
	lab.Await(s, "it asks", func() bool { return watches.Load() >= 10 })
	asked := watches.Load()
	res, _ := o.Result("watches")
	require.LessOrEqual(s, uint64(asked), 2*(res.Attempts+1))
}
