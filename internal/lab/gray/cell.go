package gray

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// A Cell is one measurement.
type Cell struct {
	Row    Row
	Client Client
	Column Column

	// The load runs for WarmUp before the fault, and for Fault with it.
	WarmUp, Fault time.Duration
}

func (c Cell) String() string { return fmt.Sprintf("%s, %s, %s", c.Row.Name, c.Client, c.Column.Name) }

// A Result is what the clients of a cell have seen.
type Result struct {
	Row     string  `json:"row"`
	Client  Client  `json:"client"`
	Column  string  `json:"column"`
	Seconds float64 `json:"seconds"`

	Tally        // This counts the requests during the fault.
	WarmUp Tally `json:"warm_up"`

	// These are in seconds from the start of the fault, and nil for what has not happened. They
	// are about the first replica, in a row that shows its move. It has turned unready after
	// ReadyUntil, which is its last probe that passed.
	ReadyUntil  *float64 `json:"ready_until,omitempty"`
	ClientsGone *float64 `json:"clients_gone,omitempty"`
}

// Run measures the cell. Nothing that it has started outlives it.
func (c Cell) Run(parent context.Context, world World) (Result, error) {
	dir, err := os.MkdirTemp("", "gray")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(dir)
	ctx, end := context.WithCancelCause(parent)
	newFleet := func(name string) *Fleet {
		return &Fleet{ctx: ctx, fail: end, world: world, column: c.Column, name: name, dir: filepath.Join(dir, name)}
	}
	shop, front := newFleet("shop"), newFleet("front")
	defer shop.running.Wait()
	defer front.running.Wait()
	defer end(nil)

	result, err := c.measure(ctx, shop, front)
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return Result{}, fmt.Errorf("%v: %w", c, err)
	}
	return result, nil
}

func (c Cell) measure(ctx context.Context, shop, front *Fleet) (Result, error) {
	entrance, err := c.startFleets(shop, front)
	if err != nil {
		return Result{}, err
	}
	callers, err := c.callers(entrance)
	if err != nil {
		return Result{}, err
	}
	var inFlight sync.WaitGroup
	before := sendLoad(ctx, callers, cmp.Or(c.Row.RateBefore, ordinaryRate), c.WarmUp, &inFlight)
	inFlight.Wait() // No request of the warm-up is to meet the fault.
	shop.pickAtRandom()
	front.pickAtRandom()
	began := time.Now()
	c.Row.Begin(shop)
	during := sendLoad(ctx, callers, cmp.Or(c.Row.Rate, ordinaryRate), c.Fault, &inFlight)
	inFlight.Wait()
	if len(during) == 0 {
		return Result{}, fmt.Errorf("no request was sent in a fault of %v", c.Fault)
	}

	result := Result{Row: c.Row.Name, Client: c.Client, Column: c.Column.Name, Seconds: c.Fault.Seconds()}
	result.Tally, result.WarmUp = tally(during), tally(before)
	if !c.Row.ShowsMove {
		return result, nil
	}
	secondsTo := func(t time.Time) *float64 { return new(t.Sub(began).Round(100 * time.Millisecond).Seconds()) }
	if last, hasEnded := lastServed(during, shop.first.spec.Name); hasEnded {
		result.ClientsGone = secondsTo(last)
	}
	shop.mu.Lock()
	defer shop.mu.Unlock()
	if shop.first.hasLeft {
		result.ReadyUntil = secondsTo(shop.first.lastPass)
	}
	return result, nil
}

// startFleets returns the fleet that the clients call. The front ends start only in a row with two tiers.
func (c Cell) startFleets(shop, front *Fleet) (*Fleet, error) {
	shop.template.OneAtATime = c.Row.OneAtATime
	if err := shop.start(); err != nil {
		return nil, err
	}
	if !c.Row.TwoTiers {
		return shop, nil
	}
	front.template.BackEnds = addrsOf(shop.endpoints(), grpcPort)
	if c.Column.ServiceConfig == "" {
		addr, err := shop.expose(grpcPort)
		if err != nil {
			return nil, err
		}
		front.template.BackEnds = []string{addr}
	}
	return front, front.start()
}
