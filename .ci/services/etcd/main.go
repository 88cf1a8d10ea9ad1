// This service embeds etcd 3.5, whose server does not compile beside a newer client.
package main

import (
	"log"
	"net/url"
	"os"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
)

// added is set by the file that adds the library.
var added = func(*clientv3.Client) {}

func main() {
	cfg := embed.NewConfig()
	cfg.Dir, cfg.LogLevel = os.Args[1], "fatal"
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg.ListenClientUrls, cfg.ListenPeerUrls = anyPort, anyPort
	server, err := embed.StartEtcd(cfg)
	if err != nil {
		log.Fatal(err)
	}
	<-server.Server.ReadyNotify()
	client, err := clientv3.NewFromURL(server.Clients[0].Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	if _, err := client.Put(client.Ctx(), "k", "v"); err != nil {
		log.Fatal(err)
	}
	added(client)
}
