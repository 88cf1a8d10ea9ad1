package kube_test

import (
	"context"
	"fmt"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/health/health"
	"github.com/health/health/kube"
)

func ExampleNewCache() {
	client := fake.NewClientset() // in a program: kubernetes.NewForConfig
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace("shop"))
	pods := kube.NewCache(factory.Core().V1().Pods().Informer(), client.CoreV1().Pods("shop").Watch, kube.CacheConfig{})

	reg := health.New(health.Config{})
	if err := reg.Register(health.Check{Name: "pods", Checker: pods, Probes: health.Startup | health.Liveness}); err != nil {
		log.Fatal(err)
	}
	reg.Start()
	defer reg.Close()
	fmt.Println(reg.IsLive(), reg.IsReady())

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	factory.Start(ctx.Done())
	fmt.Println(reg.WaitReady(ctx))
	// Output:
	// true false
	// <nil>
}

func ExampleRunElection() {
	reg := health.New(health.Config{}) // Serve its probes with reg.Mount.
	defer reg.Close()
	ctx, stop := context.WithCancel(context.Background()) // In a program, use signal.NotifyContext.
	defer stop()

	err := kube.RunElection(ctx, reg, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			Client:     fake.NewClientset().CoordinationV1(),
			LeaseMeta:  metav1.ObjectMeta{Namespace: "shop", Name: "operator"},
			LockConfig: resourcelock.ResourceLockConfig{Identity: "operator-0"},
		},
		LeaseDuration: 15 * time.Second,
		RenewDeadline: 10 * time.Second,
		RetryPeriod:   2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) {
				fmt.Println("leading")
				stop() // This stands in for the signal.
			},
			OnStoppedLeading: func() { fmt.Println("stopped") },
		},
	})
	fmt.Println(err, reg.IsLive(), reg.IsReady())
	// Output:
	// leading
	// stopped
	// <nil> true false
}

func ExampleNewLease() {
	lock := &resourcelock.LeaseLock{ // the one that the election gets
		Client:    fake.NewClientset().CoordinationV1(),
		LeaseMeta: metav1.ObjectMeta{Namespace: "shop", Name: "operator"},
	}
	lease := kube.NewLease(lock, kube.LeaseConfig{})

	ctx := context.Background()
	fmt.Println(lease.Check(ctx))
	if err := lock.Create(ctx, resourcelock.LeaderElectionRecord{HolderIdentity: "operator-0", LeaseDurationSeconds: 15}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(lease.Check(ctx))
	// Output:
	// nobody leads: the lease shop/operator has no holder; if this lasts, see that the replicas may create and update it
	// <nil>
}
