// Package manual tests the README and the pages under docs.
package manual

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r", "")
}

func pages(t *testing.T) []string {
	docs, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, docs)
	return append(docs, root+"/README.md", root+"/CONTRIBUTING.md", root+"/CHANGELOG.md")
}

// block returns the one block of code on a page that begins with the given text.
func block(t *testing.T, page, begins string) string {
	t.Helper()
	found := regexp.MustCompile("(?s)```\\w+\n *("+regexp.QuoteMeta(begins)+".*?)```").FindAllStringSubmatch(read(t, root+"/docs/"+page), -1)
	require.Len(t, found, 1, "blocks of %s that begin with %q", page, begins)
	return found[0][1]
}

// copied fails the test unless a file of this package has the code, however indented.
func copied(t *testing.T, file, code string) {
	t.Helper()
	assert.Contains(t, strings.ReplaceAll(read(t, file), "\t", ""), strings.ReplaceAll(code, "\t", ""), "the test must run the manual's code")
}

// What a piece of code may use without declaring it.
const given = `
var (
	ctx       context.Context
	reg       *health.Registry
	mux       *http.ServeMux
	app       http.Handler
	client    *clientv3.Client
	conn      *grpc.ClientConn
	db        *sql.DB
	fleet     *witness.Fleet
	svc       *service.Service
	session   func(context.Context, *service.Work) error
	token     string
	work      func(context.Context) error
)`

// The packages that it may name, each as path or name=path.
var packages = strings.Fields(`
	context crypto/subtle crypto/x509 database/sql errors log log/slog rand=math/rand/v2 net/http net/http/httptest os os/signal syscall
	testing testing/synctest time
	encoding/json fmt strings google.golang.org/grpc/credentials/insecure ~/internal/lab/manual/pb
	~ ~/checkkit ~/backends ~/drain ~/grpchealth ~/healthtest ~/httpprobe ~/inference ~/kvstore ~/promhealth ~/reload ~/tcpprobe ~/witness
	~/redisprobe ~/sqlprobe ~/systemd ~/traffic ~/service google.golang.org/grpc/reflection
	clientv3=go.etcd.io/etcd/client/v3 go.etcd.io/etcd/client/v3/concurrency go.etcd.io/etcd/api/v3/mvccpb go.uber.org/zap
	google.golang.org/grpc google.golang.org/grpc/backoff healthpb=google.golang.org/grpc/health/grpc_health_v1
	github.com/prometheus/client_golang/prometheus github.com/stretchr/testify/require
	redis=github.com/redis/go-redis/v9 redigo=github.com/gomodule/redigo/redis valkey=github.com/valkey-io/valkey-go github.com/jackc/pgx/v5/pgxpool github.com/jackc/pgx/v5/stdlib
	~/otelhealth go.opentelemetry.io/otel`)

// goFile makes a source file of code, with the imports that it needs.
func goFile(code string) string {
	bare := regexp.MustCompile(`"[^"\n]*"|//.*`).ReplaceAllString(code, "")
	file := "package manual\n"
	for _, spec := range packages {
		spec = strings.Replace(spec, "~", "github.com/health/health", 1)
		name, path, named := strings.Cut(spec, "=")
		if !named {
			name, path = filepath.Base(spec), spec
		}
		if regexp.MustCompile(`(^|[^\w.])` + name + `\.[A-Z]`).MatchString(bare) {
			file += fmt.Sprintf("import %s %q\n", name, path)
		}
	}
	return file + code
}

// TestCodeCompiles builds the pages' Go code as if it were a package of the lab.
// A block that has a word after "go" belongs to another module, whose tests run it.
func TestCodeCompiles(t *testing.T) {
	dir, err := filepath.Abs("..")
	require.NoError(t, err)
	scratch, files := t.TempDir(), map[string]string{}
	add := func(name, code string) {
		files[filepath.Join(dir, "snippets", name+".go")] = filepath.Join(scratch, name)
		require.NoError(t, os.WriteFile(filepath.Join(scratch, name), []byte(goFile(code)), 0o600))
	}
	add("given", given)
	for _, page := range pages(t) {
		for i, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
			code := block[1]
			if strings.HasPrefix(code, "package ") {
				continue // a whole program, which a test runs
			}
			if !strings.HasPrefix(code, "func ") && !strings.HasPrefix(code, "type ") {
				code = "func _() error {\n{\n" + code + "}\nreturn nil\n}"
			}
			add(fmt.Sprint(filepath.Base(page), "-block-", i+1), code)
		}
	}
	require.Greater(t, len(files), 1)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": files})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(scratch, "overlay"), overlay, 0o600))
	build := exec.Command("go", "build", "-overlay", filepath.Join(scratch, "overlay"), "./snippets")
	build.Dir = dir
	out, err := build.CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestLinksAndTheTestsThatAreNamedExist(t *testing.T) {
	var tests strings.Builder
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			tests.WriteString(read(t, path))
		}
		return err
	}))
	readme := read(t, root+"/README.md")
	for _, page := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(read(t, page), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), link[1]))
			assert.NoError(t, err, page)
		}
		for _, name := range regexp.MustCompile("`((?:Test|Fuzz)[A-Z]\\w+)`").FindAllStringSubmatch(read(t, page), -1) {
			assert.True(t, strings.Contains(tests.String(), "\nfunc "+name[1]+"("), "%s names %s", page, name[1])
		}
		if name := filepath.Base(page); name != "README.md" {
			assert.True(t, strings.Contains(readme, name+")"), "the README does not link to %s", name)
		}
	}
}
