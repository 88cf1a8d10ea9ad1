package ctrlhealth

import (
	"cmp"
	"fmt"
	"os"
	"time"

	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/health/health"
	"github.com/health/health/kube"
)

// leaderChecks returns the check of the manager's lease, if it has one. None is
// needed on Liveness: a manager that loses its lease ends.
func leaderChecks(restConfig *rest.Config, opts manager.Options, margin time.Duration) ([]health.Check, error) {
	if !opts.LeaderElection {
		return nil, nil
	}
	var lock *resourcelock.LeaseLock
	switch given := opts.LeaderElectionResourceLockInterface.(type) {
	case *resourcelock.LeaseLock:
		lock = given
	case nil:
		var err error
		lock, err = defaultLock(restConfig, opts)
		if err != nil {
			return nil, err
		}
	default:
		return nil, nil
	}
	if margin == 0 && opts.RetryPeriod != nil {
		// A standby may take 2.2 retry periods to see the last renewal, and as many to see it run out.
		retryPeriod := *opts.RetryPeriod
		margin = max(30*time.Second, 5*retryPeriod)
	}
	lease := kube.NewLease(lock, kube.LeaseConfig{Margin: margin})
	return []health.Check{{Name: "leader", Checker: lease}}, nil
}

// defaultLock names the lease that the manager chooses, and does not show.
func defaultLock(restConfig *rest.Config, opts manager.Options) (*resourcelock.LeaseLock, error) {
	client, err := coordination.NewForConfig(cmp.Or(opts.LeaderElectionConfig, restConfig))
	if err != nil {
		return nil, fmt.Errorf("cannot make a client for the lease: %w", err)
	}
	lock := &resourcelock.LeaseLock{Client: client}
	lock.LeaseMeta.Namespace = opts.LeaderElectionNamespace
	lock.LeaseMeta.Name = opts.LeaderElectionID
	if lock.LeaseMeta.Namespace == "" {
		own, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
		if err != nil {
			return nil, fmt.Errorf("set LeaderElectionNamespace: %w", err)
		}
		lock.LeaseMeta.Namespace = string(own)
	}
	return lock, nil
}
