// This program uses most of the API of the root package.
package main

import (
	"context"
	"net/http"

	"github.com/health/health"
)

func main() {
	ctx, gate, loop := context.Background(), new(health.Gate), health.NewHeartbeat(1)
	reg := health.New(health.Config{})
	reg.Register(health.Check{Name: "a", Checker: gate}, health.Check{Name: "b", Checker: loop})
	reg.Start()
	defer reg.Close()
	reg.Mount(http.DefaultServeMux)
	gate.Open()
	gate.Shut(health.Degraded(reg.Refresh(ctx)))
	loop.Beat()
	loop.Standby()
	loop.Track()()
	loop.Abort(reg.WaitReady(ctx))
	reg.Override(nil)
	reg.History("a")
	group, _ := reg.Group("g", "a")
	http.Handle("/g", group)
	reg.Pause()
	reg.Resume()
	reg.Watch(ctx)
	reg.Report(0)
	reg.Result("a")
	reg.Unregister("a")
	reg.Drain()
	panic(http.ListenAndServe("127.0.0.1:8080", nil))
}
