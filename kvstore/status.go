package kvstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health/checkkit"
)

const defaultStatusInterval = 30 * time.Second

// A statusCache asks some member for its version and alarms, now and then.
// Status is answered from memory, where AlarmList writes to raft.
type statusCache struct {
	needAlarms bool // enough to use AlarmList where only root may call Status

	mu   sync.Mutex
	next time.Time
	last *pb.StatusResponse
	err  error
}

// get returns the last answer, or nil, and the error of the last call.
func (s *statusCache) get(ctx context.Context, client *clientv3.Client, interval time.Duration) (*pb.StatusResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.next) {
		return s.last, s.err
	}
	s.next = time.Now().Add(interval)
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, min(checkkit.TimeLeft(ctx)/2, time.Second))
	defer cancel()
	// The raw stub uses the client's connection; client.Status would dial anew.
	stub := pb.NewMaintenanceClient(client.ActiveConnection())
	resp, err := hedge(ctx, client, func(ctx context.Context) (*pb.StatusResponse, error) {
		return stub.Status(ctx, new(pb.StatusRequest))
	})
	if s.needAlarms && errors.Is(err, rpctypes.ErrPermissionDenied) {
		resp, err = hedge(ctx, client, func(ctx context.Context) (*pb.StatusResponse, error) { return listAlarms(ctx, stub) })
	}

	s.mu.Lock()
	if s.err = err; err == nil {
		s.last = resp
	} else if !errors.Is(err, rpctypes.ErrPermissionDenied) {
		s.next = time.Now().Add(min(interval, time.Second))
	}
	return s.last, s.err
}

// listAlarms returns a status that has nothing but the alarms.
func listAlarms(ctx context.Context, stub pb.MaintenanceClient) (*pb.StatusResponse, error) {
	list, err := stub.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	status := new(pb.StatusResponse)
	for _, member := range list.GetAlarms() {
		status.Errors = append(status.Errors, member.Alarm.String())
	}
	return status, err
}

// alarms returns the names of the alarms in a status.
func alarms(status *pb.StatusResponse) (names []string) {
	text := strings.Join(status.GetErrors(), " ")
	for _, alarm := range []pb.AlarmType{pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT} {
		if strings.Contains(text, alarm.String()) {
			names = append(names, alarm.String())
		}
	}
	return names
}

// progressOvertakes reports whether a server of this version can send a watch's
// progress notification ahead of the events that it covers.
func progressOvertakes(version string) bool {
	var v [3]int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		return false
	}
	fixedIn := [3]int{3, 4, 31}
	if v[1] == 5 {
		fixedIn = [3]int{3, 5, 13}
	}
	return slices.Compare(v[:], fixedIn[:]) < 0
}
