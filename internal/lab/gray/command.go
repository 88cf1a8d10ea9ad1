package gray

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/health/health/internal/lab/brokers"
)

// This file reads the command line, and runs the cells side by side.

const (
	// ratePerCore is how many requests a second the running cells may send together, for each core.
	ratePerCore = 1100

	// startGap keeps the cells from starting their processes all at once.
	startGap = 500 * time.Millisecond
)

type options struct {
	rows, clients, columns string
	warmUp, fault          time.Duration
	rate                   int
	jsonFile, page, chart  string
	verbose, messages      bool
}

// Main runs the benchmark with the given arguments, or a replica if this process is one.
func Main(args []string, columns []Column) error {
	RunIfReplica(columns)

	var o options
	flags := flag.NewFlagSet("lost", flag.ExitOnError)
	flags.StringVar(&o.rows, "rows", "", "the rows to run, with commas between them (default all)")
	flags.StringVar(&o.clients, "clients", "", "the clients to run (default all)")
	flags.StringVar(&o.columns, "columns", "", "the columns to run (default all)")
	flags.DurationVar(&o.warmUp, "warm-up", 15*time.Second, "how long the load runs before the fault")
	flags.DurationVar(&o.fault, "fault", 0, "how long every fault lasts (default 10m in a headline row, and 90s in the others)")
	flags.IntVar(&o.rate, "rate", ratePerCore*runtime.GOMAXPROCS(0), "the most requests a second of all running cells together")
	flags.StringVar(&o.jsonFile, "json", "", "a `file` to write the cells to")
	flags.StringVar(&o.page, "page", "", "a Markdown `file` whose marked place is to get the table")
	flags.StringVar(&o.chart, "chart", "", "measure nothing, but draw the file of -json into this SVG `file`")
	flags.BoolVar(&o.verbose, "v", false, "show the replicas' logs, and why requests were lost")
	flags.BoolVar(&o.messages, "messages", false, "run only the table of lost messages")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is no flag; to choose rows, use -rows", flags.Arg(0))
	}
	if o.chart != "" {
		return writeChart(o.jsonFile, o.chart)
	}
	cells, err := o.cells(columns)
	if err != nil {
		return err
	}
	if o.page != "" { // A mistake should not come to light only after half an hour.
		for _, place := range []marks{requestMarks, messageMarks} {
			if _, _, err := place.splitPage(o.page); err != nil {
				return err
			}
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if o.messages {
		return o.measureMessages(ctx)
	}
	isSlice := o.rows+o.clients+o.columns != ""
	if err := o.measureRequests(ctx, cells); err != nil || isSlice {
		return err
	}
	fmt.Println()
	return o.measureMessages(ctx)
}

func (o options) measureMessages(ctx context.Context) error {
	log := io.Discard
	if o.verbose {
		log = os.Stderr
	}
	table, err := brokers.Table(ctx, cmp.Or(o.fault, time.Minute), log)
	fmt.Print(table)
	if err != nil || o.page == "" {
		return err
	}
	return messageMarks.fillPage(o.page, table)
}

func (o options) measureRequests(ctx context.Context, cells []Cell) error {
	results, runErr := o.run(ctx, cells)
	table := markdown(cells, results)
	fmt.Print(table)
	if o.jsonFile != "" {
		runErr = errors.Join(runErr, writeJSON(o.jsonFile, results))
	}
	if runErr != nil || o.page == "" {
		return runErr
	}
	return requestMarks.fillPage(o.page, table)
}

// cells returns those that were asked for, in the table's order.
func (o options) cells(allColumns []Column) ([]Cell, error) {
	rows, rowsErr := choose("-rows", o.rows, Rows(), func(r Row) string { return r.Name })
	clients, clientsErr := choose("-clients", o.clients, Clients(), func(c Client) string { return string(c) })
	columns, columnsErr := choose("-columns", o.columns, allColumns, func(c Column) string { return c.Name })
	if err := errors.Join(rowsErr, clientsErr, columnsErr); err != nil {
		return nil, err
	}
	if o.warmUp < time.Second || o.fault < 0 {
		return nil, errors.New("-warm-up must be at least 1s, and -fault must not be negative")
	}
	var cells []Cell
	for _, row := range rows {
		length := 90 * time.Second
		if row.Headline {
			length = 10 * time.Minute
		}
		for _, client := range clients {
			for _, column := range columns {
				cell := Cell{Row: row, Client: client, Column: column, WarmUp: o.warmUp, Fault: cmp.Or(o.fault, length)}
				if cell.Applies() {
					cells = append(cells, cell)
				}
			}
		}
	}
	if len(cells) == 0 {
		return nil, errors.New("none of those columns applies to those rows and clients")
	}
	return cells, nil
}

// choose returns the items that a list names, or all if it is empty.
func choose[T any](flagName, list string, all []T, nameOf func(T) string) ([]T, error) {
	if strings.TrimSpace(list) == "" {
		return all, nil
	}
	var names []string
	for _, item := range all {
		names = append(names, nameOf(item))
	}
	wanted := map[string]bool{}
	for word := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(word)) })
		if i < 0 {
			return nil, fmt.Errorf("%s: %q is none of these: %s", flagName, word, strings.Join(names, ", "))
		}
		wanted[names[i]] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted[nameOf(item)] }), nil
}

// peakRate counts a request to two tiers twice.
func (c Cell) peakRate() int {
	rate := cmp.Or(c.Row.Rate, ordinaryRate)
	if c.Row.TwoTiers {
		return 2 * rate
	}
	return rate
}

// run begins with the longest cells, and starts each as soon as the total rate allows. The
// result of a cell that has failed is nil.
func (o options) run(ctx context.Context, cells []Cell) ([]*Result, error) {
	var world Loopback
	if o.verbose {
		world.Log = os.Stderr
	}
	order := make([]int, len(cells))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(cells[b].Fault, cells[a].Fault) })

	results, errs := make([]*Result, len(cells)), make([]error, len(cells))
	freed := make(chan int, len(cells))
	var running sync.WaitGroup
	inUse := 0
	for started, i := range order {
		cell := cells[i]
		for inUse > 0 && inUse+cell.peakRate() > o.rate {
			inUse -= <-freed
		}
		if !sleep(ctx, startGap) {
			break
		}
		inUse += cell.peakRate()
		fmt.Fprintf(os.Stderr, "starting %d of %d: %v\n", started+1, len(cells), cell)
		running.Go(func() {
			defer func() { freed <- cell.peakRate() }()
			result, err := cell.Run(ctx, world)
			if err != nil {
				errs[i] = err
				return
			}
			results[i] = &result
			if o.verbose {
				fmt.Fprintf(os.Stderr, "%v has lost: %v\n", cell, result.Causes)
			}
		})
	}
	running.Wait()
	return results, cmp.Or(context.Cause(ctx), errors.Join(errs...))
}
