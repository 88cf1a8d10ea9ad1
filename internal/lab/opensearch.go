package lab

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// OpenSearch runs a cluster of one node, and returns its address once it is green.
// It lasts as long as the test.
func OpenSearch(t testing.TB, clusterName string) (string, *Process) {
	t.Helper()
	prefix := os.Getenv("OPENSEARCH_PREFIX")
	if prefix == "" {
		Missing(t, "OpenSearch", howToGetServers)
	}
	// A home with no module but the HTTP server starts much sooner.
	installed, home, addr := filepath.Join(prefix, "libexec/opensearch"), homeDir(t), Addr(t)
	if err := errors.Join(
		os.CopyFS(home+"/modules/transport-netty4", os.DirFS(installed+"/modules/transport-netty4")),
		os.Mkdir(home+"/plugins", 0o755),
		os.Mkdir(home+"/config", 0o755),
		os.Chmod(home+"/config", 0o777), // it writes a key store there
		os.WriteFile(home+"/config/log4j2.properties", []byte(logToOutput), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(filepath.Join(prefix, "bin/java"), "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-javaagent:"+installed+"/agent/opensearch-agent.jar", "-Dlog4j2.disable.jmx=true", "-Djava.io.tmpdir="+home,
		"-Dopensearch.path.home="+home, "-Dopensearch.path.conf="+home+"/config", "-Dopensearch.distribution.type=tar",
		"-cp", installed+"/lib/*", "org.opensearch.bootstrap.OpenSearch",
		"-Ecluster.name="+clusterName, "-Ediscovery.type=single-node", "-Ecluster.routing.allocation.disk.threshold_enabled=false",
		"-Enetwork.host=127.0.0.1", "-Ehttp.port="+port(addr), "-Etransport.port="+port(Addr(t)))
	cmd.Dir, cmd.Env = home, []string{}
	if err := unprivileged(cmd); err != nil {
		t.Fatal(err)
	}
	server := Run(t, cmd)
	Await(t, "OpenSearch listens", Answers("http://"+addr, 200))
	Await(t, "OpenSearch is green", Answers("http://"+addr+"/_cluster/health?wait_for_status=green", 200))
	return addr, server
}

const logToOutput = `appender.out.type = Console
appender.out.name = out
rootLogger.level = info
rootLogger.appenderRef.out.ref = out
`
