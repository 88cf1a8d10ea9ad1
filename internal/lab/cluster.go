// Package lab provides real things to break: an embedded etcd cluster and a TCP
// proxy that injects faults. Everything listens on loopback.
//
// It is a module of its own so that the etcd server stays out of the library's
// requirements. Unlike the packages beside it, which the library imports, it
// imports the library.
package lab

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

// Options configure a [Cluster].
type Options struct {
	Members   int                // zero: 1
	ClientTLS *transport.TLSInfo // nil: plain text
}

// A Cluster is etcd inside this process, with etcd's default timings and its
// data in a temporary folder. Its methods are not safe for concurrent use.
type Cluster struct {
	dir     string
	configs []*embed.Config
	members []*embed.Etcd                 // nil while stopped
	fronts  []atomic.Pointer[grpc.Server] // each member's, once it serves
}

// StartCluster returns once every member serves.
func StartCluster(opts Options) (c *Cluster, err error) {
	for range 3 { // another process may take a port before etcd binds it
		if c, err = newCluster(opts); err != nil {
			return nil, err
		}
		if err = c.Start(c.All()...); err == nil {
			return c, nil
		}
		c.Close()
	}
	return nil, err
}

func newCluster(opts Options) (*Cluster, error) {
	n := max(opts.Members, 1)
	addrs := make([]string, 2*n)
	for i := range addrs {
		var err error
		if addrs[i], err = FreeAddr(); err != nil {
			return nil, err
		}
	}
	dir, err := os.MkdirTemp("", "etcd-lab-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, members: make([]*embed.Etcd, n), fronts: make([]atomic.Pointer[grpc.Server], n)}
	var peers []string
	for i := range n {
		cfg := embed.NewConfig()
		cfg.Name = fmt.Sprint("m", i)
		cfg.Dir = filepath.Join(dir, cfg.Name)
		cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
		cfg.UnsafeNoFsync = true
		cfg.BcryptCost = 4
		cfg.EnableGRPCGateway = false
		cfg.ServiceRegister = c.fronts[i].Store
		cfg.InitialClusterToken = filepath.Base(dir)
		client, peer := url.URL{Scheme: "http", Host: addrs[2*i]}, url.URL{Scheme: "http", Host: addrs[2*i+1]}
		if opts.ClientTLS != nil {
			client.Scheme, cfg.ClientTLSInfo = "https", *opts.ClientTLS
		}
		cfg.ListenClientUrls, cfg.AdvertiseClientUrls = []url.URL{client}, []url.URL{client}
		cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = []url.URL{peer}, []url.URL{peer}
		peers = append(peers, cfg.Name+"="+peer.String())
		c.configs = append(c.configs, cfg)
	}
	for _, cfg := range c.configs {
		cfg.InitialCluster = strings.Join(peers, ",")
	}
	return c, nil
}

// Endpoints returns each member's host:port for clients.
func (c *Cluster) Endpoints() []string {
	var endpoints []string
	for _, cfg := range c.configs {
		endpoints = append(endpoints, cfg.ListenClientUrls[0].Host)
	}
	return endpoints
}

// Start starts stopped members, and waits until they serve, which takes a quorum.
func (c *Cluster) Start(members ...int) error {
	errs := make([]error, len(c.members))
	var wg sync.WaitGroup
	for _, i := range members {
		wg.Go(func() { c.members[i], errs[i] = embed.StartEtcd(c.configs[i]) })
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	deadline := time.Now().Add(Patience)
	for _, i := range members {
		for ; c.fronts[i].Load() == nil; time.Sleep(pollInterval) { // set once the member is ready
			if time.Now().After(deadline) {
				return fmt.Errorf("etcd member %d is not ready after %v", i, Patience)
			}
		}
	}
	return nil
}

// Stop stops members as a crash would: a leader does not hand over first.
func (c *Cluster) Stop(members ...int) {
	var wg sync.WaitGroup
	for _, i := range members {
		if m := c.members[i]; m != nil {
			c.members[i] = nil
			wg.Go(func() {
				// Requests must end first: one that meets closed storage panics.
				if front := c.fronts[i].Swap(nil); front != nil {
					front.Stop()
					front.GracefulStop() // waits for the handlers
				}
				m.Server.HardStop()
				m.Close()
			})
		}
	}
	wg.Wait()
}

// Wipe stops every member, deletes its data, and starts it again.
func (c *Cluster) Wipe() error { return c.whileStopped(os.RemoveAll) }

// Snapshot stops every member, copies its data aside, and starts it again. It
// replaces any earlier snapshot.
func (c *Cluster) Snapshot() error {
	return c.whileStopped(func(data string) error { return copyFolder(data+snapshotSuffix, data) })
}

// Restore stops every member, and starts it again with the data of the snapshot.
// Keys, leases and the revision go back to what they were then.
func (c *Cluster) Restore() error {
	return c.whileStopped(func(data string) error { return copyFolder(data, data+snapshotSuffix) })
}

const snapshotSuffix = ".snapshot"

// whileStopped stops the cluster, calls change with each member's data folder, and
// starts the cluster again.
func (c *Cluster) whileStopped(change func(data string) error) error {
	all := c.All()
	c.Stop(all...)
	for _, cfg := range c.configs {
		if err := change(cfg.Dir); err != nil {
			return err
		}
	}
	return c.Start(all...)
}

func copyFolder(to, from string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return os.CopyFS(to, os.DirFS(from))
}

// All returns the numbers of all members.
func (c *Cluster) All() []int {
	all := make([]int, len(c.members))
	for i := range all {
		all[i] = i
	}
	return all
}

// id finds a member's ID in a way that etcd 3.5 and 3.7 share.
func id(m *embed.Etcd) types.ID {
	for _, member := range m.Server.Cluster().Members() {
		if member.Name == m.Config().Name {
			return member.ID
		}
	}
	return 0
}

// Leader returns the member that leads, or -1.
func (c *Cluster) Leader() int {
	for i, m := range c.members {
		if m != nil && m.Server.Leader() == id(m) {
			return i
		}
	}
	return -1
}

// Term returns the latest raft term that a running member has applied. Each
// round of voting adds one.
func (c *Cluster) Term() uint64 {
	var term uint64
	for _, m := range c.members {
		if m != nil {
			term = max(term, m.Server.Term())
		}
	}
	return term
}

// Isolate cuts a member off from the others. It goes on answering clients.
func (c *Cluster) Isolate(member int) {
	for i, m := range c.members {
		if i != member {
			m.Server.CutPeer(id(c.members[member]))
			c.members[member].Server.CutPeer(id(m))
		}
	}
}

// Rejoin undoes Isolate.
func (c *Cluster) Rejoin(member int) {
	for i, m := range c.members {
		if i != member {
			m.Server.MendPeer(id(c.members[member]))
			c.members[member].Server.MendPeer(id(m))
		}
	}
}

// Close stops the cluster and deletes its data.
func (c *Cluster) Close() {
	var wg sync.WaitGroup
	for i := range c.members {
		wg.Go(func() { c.Stop(i) })
	}
	wg.Wait()
	_ = os.RemoveAll(c.dir)
}
