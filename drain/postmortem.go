package drain

import (
	"cmp"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"slices"
	"strings"

	"github.com/health/health"
)

const (
	maxStacks = 40
	maxFrames = 16
)

// postMortem logs where the goroutines are, if the process is being killed for liveness.
// Nothing else would ever show what was stuck.
func (d *Drainer) postMortem() error {
	cause := d.reg.Err(health.Liveness)
	if cause == nil {
		return nil
	}
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // a Builder cannot fail
	_, groups, _ := strings.Cut(strings.TrimSpace(profile.String()), "\n")
	stacks := strings.Split(groups, "\n\n")
	slices.SortStableFunc(stacks, func(a, b string) int { return cmp.Compare(innocence(a), innocence(b)) })

	d.log.Add(slog.LevelError, "health post-mortem: the process is stopped while it is not live", cause, "stacks", len(stacks), "shown", min(len(stacks), maxStacks))
	for _, stack := range slices.Backward(stacks[:min(len(stacks), maxStacks)]) { // the end of a log is what is kept
		count, _, _ := strings.Cut(stack, " ")
		d.log.Add(slog.LevelError, "health post-mortem stack", nil, "goroutines", count, "stack", frames(stack))
	}
	return fmt.Errorf("drain: the process was not live: %w", cause)
}

// innocence is low for a loop's step, and for a goroutine that waits for a lock.
func innocence(stack string) int {
	for i, sign := range []string{`"loop":`, "Mutex", "\tmain."} {
		if strings.Contains(stack, sign) {
			return i
		}
	}
	return maxStacks
}

// frames puts a stack on one line, innermost call first.
func frames(stack string) string {
	var all []string
	for line := range strings.Lines(stack) {
		if fields := strings.Fields(line); len(fields) >= 4 && fields[0] == "#" && strings.HasPrefix(fields[1], "0x") {
			function, _, _ := strings.Cut(fields[2], "+0x")
			all = append(all, function+" "+fields[len(fields)-1])
		}
	}
	return strings.Join(all[:min(len(all), maxFrames)], " < ")
}
