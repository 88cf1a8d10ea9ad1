package kubelab

import (
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"github.com/health/health/internal/lab"
)

// Namespace creates a namespace, with its default service account, and returns
// its name.
func (s *Server) Namespace(t testing.TB) string {
	t.Helper()
	ns, err := s.Client.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = s.Client.CoreV1().ServiceAccounts(ns.Name).Create(t.Context(),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	return ns.Name
}

// User returns a config with the token of a new service account, which has
// exactly these rules in the namespace, beside the discovery that all users have.
func (s *Server) User(t testing.TB, namespace string, rules ...rbacv1.PolicyRule) *rest.Config {
	t.Helper()
	accounts := s.Client.CoreV1().ServiceAccounts(namespace)
	account, err := accounts.Create(t.Context(),
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{GenerateName: "user-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	token, err := accounts.CreateToken(t.Context(), account.Name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	cfg := s.config(token.Status.Token)
	s.Grant(t, cfg, namespace, rules...)
	return cfg
}

// Grant gives the user of cfg more rules, in the namespace or, if that is empty,
// in the whole cluster. They are in force when it returns, and until revoke has
// returned. Revoking does not end a watch that is open.
func (s *Server) Grant(t testing.TB, cfg *rest.Config, namespace string, rules ...rbacv1.PolicyRule) (revoke func()) {
	t.Helper()
	ctx, rbac := t.Context(), s.Client.RbacV1()
	self, err := Client(t, s.config(cfg.BearerToken)).AuthenticationV1().SelfSubjectReviews().Create(ctx,
		&authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	require.NoError(t, err)
	user := self.Status.UserInfo.Username

	// One more rule, about nothing real, shows when the server has taken the role in.
	meta := metav1.ObjectMeta{Name: "grant-" + string(uuid.NewUUID())}
	marker := rbacv1.PolicyRule{APIGroups: []string{"kubelab"}, Resources: []string{meta.Name}, Verbs: []string{"get"}}
	await := func(allowed bool) {
		lab.Await(t, "the change of rules is in force", func() bool {
			review, err := s.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
				Spec: authorizationv1.SubjectAccessReviewSpec{User: user, ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: namespace, Group: "kubelab", Resource: meta.Name, Verb: "get",
				}},
			}, metav1.CreateOptions{})
			return err == nil && review.Status.Allowed == allowed
		})
	}

	_, err = rbac.ClusterRoles().Create(ctx,
		&rbacv1.ClusterRole{ObjectMeta: meta, Rules: append([]rbacv1.PolicyRule{marker}, rules...)}, metav1.CreateOptions{})
	require.NoError(t, err)
	subjects := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}}
	role := rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}
	if namespace == "" {
		_, err = rbac.ClusterRoleBindings().Create(ctx,
			&rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, metav1.CreateOptions{})
	} else {
		_, err = rbac.RoleBindings(namespace).Create(ctx,
			&rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: role}, metav1.CreateOptions{})
	}
	require.NoError(t, err)
	await(true)
	return func() {
		require.NoError(t, rbac.ClusterRoles().Delete(ctx, meta.Name, metav1.DeleteOptions{}))
		await(false)
	}
}
