// Operator shows a leader that stops working while its process stays, in two
// ways. A handler that always says "ok" misses both, and a TCP probe would kill
// the standby; a Heartbeat gets all of it right.
//
// It runs two replicas with a real etcd election, and ends by itself.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/health/health/examples/internal/demo"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
	"github.com/health/health/tcpprobe"
)

func main() { demo.Main(run) }

const row = "%-28s %-12s %-12s %s\n"

func run(ctx context.Context, out io.Writer) error {
	cluster, err := lab.StartCluster(lab.Options{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: cluster.Endpoints(), Logger: zap.NewNop()}))
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	a, err := startOperator(ctx, "a", client)
	if err != nil {
		return err
	}
	if err := demo.Await(ctx, "a leads", a.leads.Load); err != nil {
		return err
	}
	b, err := startOperator(ctx, "b", client)
	if err != nil {
		return err
	}
	// show prints a replica's answers, once its liveness is as it should be.
	show := func(o *operator, state string, live bool) error {
		answer := func(path string) bool { return demo.Status(ctx, "http://"+o.probes+path) == http.StatusOK }
		if !live {
			err := demo.Await(ctx, o.name+" fails liveness", func() bool { return demo.Status(ctx, "http://"+o.probes+"/livez") == 503 })
			if err != nil {
				return err
			}
		}
		judge := func(passes bool) string {
			return map[bool]string{true: "keep", false: "kill"}[passes] + map[bool]string{false: " WRONG"}[passes == live]
		}
		heartbeat, port := answer("/livez"), tcpprobe.New(o.webhook, tcpprobe.Config{}).Check(ctx) == nil
		fmt.Fprintf(out, row, o.name+" "+state, judge(answer("/naive")), judge(port), judge(heartbeat))
		if heartbeat != live {
			return fmt.Errorf("%s %s: wrong answer from /livez", o.name, state)
		}
		return nil
	}

	fmt.Fprintf(out, row, "", `always "ok"`, "TCP probe", "Heartbeat")
	if err := show(a, "leads and works", true); err != nil {
		return err
	}
	close(a.hang)
	if err := errors.Join(show(a, "leads, but hangs", false), show(b, "stands by", true)); err != nil {
		return err
	}

	a.kill() // as the kubelet would
	if err := errors.Join(a.session.Close(), demo.Await(ctx, "b leads", b.leads.Load)); err != nil {
		return err
	}
	if err := show(b, "has taken over", true); err != nil {
		return err
	}
	if _, err := client.Revoke(ctx, b.session.Lease()); err != nil {
		return err
	}
	return show(b, "lost its lease, and idles", false)
}
