//go:build unix

package operator_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// blocks returns the manual's code in a language.
func blocks(t *testing.T, language string) (code []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, "../../../../docs/operators.md"), -1) {
		code = append(code, block[1])
	}
	require.NotEmpty(t, code)
	return code
}

// rules returns those of the manual's roles with these names.
func rules(t *testing.T, names ...string) (all []rbacv1.PolicyRule) {
	roles := map[string][]rbacv1.PolicyRule{}
	for document := range strings.SplitSeq(blocks(t, "yaml")[0], "---\n") {
		var role rbacv1.Role
		require.NoError(t, yaml.UnmarshalStrict([]byte(document), &role))
		roles[role.Name] = role.Rules
	}
	for _, name := range names {
		require.NotEmpty(t, roles[name], name)
		all = append(all, roles[name]...)
	}
	return all
}

func TestTheManualShowsTheCodeThatIsTested(t *testing.T) {
	_, tested, _ := strings.Cut(read(t, "snippets_test.go"), "\n)\n\n")
	assert.Equal(t, tested, strings.Join(blocks(t, "go kube"), "\n"))
}
