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
// It prefers Status, which etcd answers from memory, to AlarmList, which writes to raft.
type statusCache struct {
	// needAlarms makes it fall back on AlarmList where only root may call Status.
	needAlarms bool

	mu       sync.Mutex
	nextCall time.Time
	last     *pb.StatusResponse
	err      error
}

// get returns the last answer, or nil, and the error of the last call.
func (s *statusCache) get(
	ctx context.Context, client *clientv3.Client, interval time.Duration,
) (*pb.StatusResponse, error) {
	s.mu.Lock()
	if time.Now().Before(s.nextCall) {
		defer s.mu.Unlock()
		return s.last, s.err
	}
	s.nextCall = time.Now().Add(interval)
	s.mu.Unlock()

	resp, err := s.ask(ctx, client)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	if err == nil {
		s.last = resp
	} else if !errors.Is(err, rpctypes.ErrPermissionDenied) {
		// Any failure but a lack of permission may soon be over.
		s.nextCall = time.Now().Add(min(interval, time.Second))
	}
	return s.last, s.err
}

// ask requests a status, within half of the time that the attempt has left.
func (s *statusCache) ask(ctx context.Context, client *clientv3.Client) (*pb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, min(checkkit.TimeLeft(ctx)/2, time.Second))
	defer cancel()
	// The raw stub uses the client's connection; client.Status would dial anew.
	stub := pb.NewMaintenanceClient(client.ActiveConnection())
	resp, err := hedge(ctx, client, func(ctx context.Context) (*pb.StatusResponse, error) {
		return stub.Status(ctx, new(pb.StatusRequest))
	})
	if s.needAlarms && errors.Is(err, rpctypes.ErrPermissionDenied) {
		return hedge(ctx, client, func(ctx context.Context) (*pb.StatusResponse, error) {
			return listAlarms(ctx, stub)
		})
	}
	return resp, err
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
	var major, minor, patch int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return false
	}
	fixedIn := []int{3, 4, 31}
	if minor == 5 {
		fixedIn = []int{3, 5, 13}
	}
	return slices.Compare([]int{major, minor, patch}, fixedIn) < 0
}
