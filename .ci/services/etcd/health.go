package main

import (
	"context"
	"fmt"
	"log"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/kvstore"
)

func init() {
	added = func(client *clientv3.Client) {
		reg := health.New(health.Config{})
		if err := reg.Register(health.Check{Name: "etcd", Checker: kvstore.New(client, kvstore.Config{})}); err != nil {
			log.Fatal(err)
		}
		reg.Start()
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		err := reg.WaitReady(ctx)
		cancel()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("health works")
	}
}
