// A service as it is before it adds the library. The install check tidies it.
module service

go 1.25.0

require (
	go.etcd.io/etcd/client/v3 v3.5.21
	go.etcd.io/etcd/server/v3 v3.5.21
)
