package checkkit_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

func Example() {
	hang := make(chan struct{})
	defer close(hang)
	var calls checkkit.Calls
	checker := health.CheckerFunc(func(ctx context.Context) error {
		ctx, cancel := checkkit.EndEarly(ctx)
		defer cancel()
		return calls.Do(ctx, 1, func(context.Context) error {
			<-hang // This client ignores its context.
			return nil
		})
	})

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	err := checker.Check(ctx)
	fmt.Println(health.OutcomeOf(err), "-", health.ReasonOf(err))
	// Output: failed - timed out
}

// Go lets no other module import our internal packages, so this shows that our checkers
// can do nothing that a user's cannot.
func TestOurCheckersBuildInAnotherModule(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs the compiler; leave out -short")
	}
	const ours = "github.com/health/health"
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	dir := t.TempDir()
	for _, checker := range []string{"httpprobe", "kvstore", "redisprobe", "sqlprobe", "tcpprobe"} {
		require.NoError(t, os.CopyFS(filepath.Join(dir, checker), os.DirFS(filepath.Join(root, checker))))
	}
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err)
		text := string(content)
		if name == "go.mod" {
			text = strings.Replace(text, "module "+ours, "module example.com/shop", 1)
			text += fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", ours, root)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}

	build := exec.Command("go", "build", "./...")
	build.Dir, build.Env = dir, append(os.Environ(), "GOWORK=off")
	out, err := build.CombinedOutput()
	assert.NoError(t, err, "%s", out)
}
