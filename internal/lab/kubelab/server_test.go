//go:build unix

package kubelab_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/health/health/internal/lab/kubelab"
)

func TestAUserHasOnlyWhatIsGranted(t *testing.T) {
	server := kubelab.Start(t)
	ns := server.Namespace(t)
	cfg, proxy := server.Proxied(t, server.User(t, ns))
	user, err := client.New(cfg, client.Options{})
	require.NoError(t, err)
	list := func(namespace string, limit time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		return user.List(ctx, &corev1.PodList{}, client.InNamespace(namespace))
	}
	pods := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}

	require.True(t, apierrors.IsForbidden(list(ns, time.Minute)))
	revoke := server.Grant(t, cfg, ns, pods)
	require.NoError(t, list(ns, time.Minute))
	require.True(t, apierrors.IsForbidden(list("", time.Minute)))
	revoke()
	require.True(t, apierrors.IsForbidden(list(ns, time.Minute)))
	server.Grant(t, cfg, "", pods)
	require.NoError(t, list("", time.Minute))

	proxy.Blackhole()
	require.ErrorIs(t, list(ns, 200*time.Millisecond), context.DeadlineExceeded)
	require.NoError(t, proxy.Heal())
	require.NoError(t, list(ns, time.Minute))
}
