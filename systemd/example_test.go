package systemd_test

import (
	"fmt"
	"log"
	"os"
	"testing"

	"github.com/health/health"
	"github.com/health/health/systemd"
)

// TestMain keeps the tests from notifying a systemd that happens to run them.
func TestMain(m *testing.M) {
	for _, name := range []string{"NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"} {
		if err := os.Unsetenv(name); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func ExampleNotify() {
	reg := health.New(health.Config{})
	stop, err := systemd.Notify(reg)
	if err != nil {
		log.Fatal(err)
	}
	defer stop() // STOPPING=1
	defer reg.Close()

	reg.Start() // READY=1, since no check holds it back
	fmt.Println(reg.IsReady())
	// Output: true
}
