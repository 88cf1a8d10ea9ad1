package ctrlhealth_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/health/health"
	"github.com/health/health/kube/ctrlhealth"
)

func Example() {
	reg := health.New(health.Config{})
	config := &rest.Config{Host: "127.0.0.1:0"} // in a program: ctrl.GetConfigOrDie()
	opts := manager.Options{HealthProbeBindAddress: "127.0.0.1:0", Metrics: metrics.Options{BindAddress: "0"}}
	mgr, err := ctrlhealth.NewManager(reg, config, opts, ctrlhealth.Config{})
	if err != nil {
		log.Fatal(err)
	}

	// A controller is added as usual, with its reconciler wrapped:
	//
	//	ctrl.NewControllerManagedBy(mgr).For(&v1.Shop{}).Complete(ctrlhealth.Track(mgr, "shop", reconciler))
	if err := mgr.Add(manager.RunnableFunc(func(context.Context) error { return errors.New("out of luck") })); err != nil {
		log.Fatal(err)
	}
	defer reg.Close()
	fmt.Println(mgr.Start(context.Background()))
	fmt.Println(reg.Err(health.Liveness))
	// Output:
	// out of luck
	// manager: the loop has ended: out of luck
}
