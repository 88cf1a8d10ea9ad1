package health_test

import (
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/health/health"
)

func ExampleHeartbeat() {
	loop := health.NewHeartbeat(time.Minute)
	loop.Standby() // until this replica leads

	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "loop", Checker: loop, Probes: health.Liveness}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()

	loop.Beat() // on each turn of the leader's loop
	fmt.Println(reg.IsLive())
	loop.Abort(errors.New("lost the lease"))
	fmt.Println(reg.Err(health.Liveness))
	// Output:
	// true
	// loop: the loop has ended: lost the lease
}
