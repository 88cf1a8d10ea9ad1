package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/health/health"
	"github.com/health/health/kube"
)

func TestMistakesAreRefusedByName(t *testing.T) {
	informer := cache.NewSharedInformer(&cache.ListWatch{}, &corev1.Pod{}, 0)
	open := core.New(nil).Pods("shop").Watch
	lock := func(namespace string) *resourcelock.LeaseLock {
		return &resourcelock.LeaseLock{Client: coordination.New(nil), LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}}
	}
	for want, checker := range map[string]health.Checker{
		"needs an informer":       kube.NewCache(nil, open, kube.CacheConfig{}),
		"needs the Watch method":  kube.NewCache(informer, nil, kube.CacheConfig{}),
		"MaxLag is negative":      kube.NewCache(informer, open, kube.CacheConfig{MaxLag: -1}),
		"a lock with a Client":    kube.NewLease(nil, kube.LeaseConfig{}),
		`a name, not "/web"`:      kube.NewLease(lock(""), kube.LeaseConfig{}),
		"a lock with an Identity": kube.NewLease(lock("shop"), kube.LeaseConfig{Leading: func() bool { return true }}),
		"Margin is negative":      kube.NewLease(lock("shop"), kube.LeaseConfig{Margin: -1}),
	} {
		assert.ErrorContains(t, health.New(health.Config{}).Register(health.Check{Name: "x", Checker: checker}), want)
		assert.ErrorContains(t, checker.Check(t.Context()), want)
	}
}
