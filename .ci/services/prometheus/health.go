package main

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/health/health"
	"github.com/health/health/promhealth"
)

func init() {
	added = func() {
		reg := health.New(health.Config{})
		prometheus.MustRegister(promhealth.New(reg))
		reg.Start()
		if !reg.IsReady() || !exports("health_probe_passing") {
			log.Fatal("the registry is not ready, or has no metrics")
		}
		fmt.Println("health works")
	}
}
