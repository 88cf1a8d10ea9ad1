// Rivals compares this library with others, on speed and under faults.
//
//	go run -C internal/lab/rivals . [speed] [requests] [scale] [size] [faults]
//
// With no argument it does them all, which takes some minutes, on Unix. Each cell of a
// table is measured in a process of its own, so that one library's goroutines,
// garbage or crash cannot affect another's result.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

// cells holds every measurement that can run in a child process, by name.
var cells = map[string]func() string{}

// A cell runs its measurement in a child process, and returns what that printed.
type cell func(limit time.Duration) (string, error)

var errTooSlow = errors.New("gave up")

func newCell(name string, measure func() string) cell {
	cells[name] = measure
	return func(limit time.Duration) (string, error) {
		self, err := os.Executable()
		must(err)
		ctx, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		cmd := exec.CommandContext(ctx, self)
		cmd.Env = append(os.Environ(), "RIVALS_CELL="+name)
		out, err := cmd.Output()
		if ctx.Err() != nil {
			return "", errTooSlow
		}
		return string(out), err
	}
}

func main() {
	tables := map[string]func(){"speed": speedTable(), "requests": requestTable(), "scale": scaleTable(), "size": sizeTable, "faults": faultTable()}
	if name := os.Getenv("RIVALS_CELL"); name != "" {
		fmt.Print(cells[name]())
		return
	}
	wanted := os.Args[1:]
	if len(wanted) == 0 {
		wanted = []string{"speed", "requests", "scale", "size", "faults"}
	}
	for _, name := range wanted {
		if tables[name] == nil {
			log.Fatalf("unknown table %q: want speed, requests, scale, size or faults", name)
		}
	}
	fmt.Printf("%s %s/%s, %d cores\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, name := range wanted {
		tables[name]()
	}
}

func header(title string, columns ...string) {
	fmt.Printf("\n%s\n\n", title)
	row(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func libraryNames() (names []string) {
	for _, lib := range libraries {
		names = append(names, lib.name)
	}
	return names
}

// within polls cond for up to limit.
func within(limit time.Duration, cond func() bool) bool {
	for deadline := time.Now().Add(limit); !cond(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
