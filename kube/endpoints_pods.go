package kube

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A podList is what a Service's slices say at one moment. Each list is sorted,
// and an address is in one at most. It never changes.
type podList struct {
	ready, notReady, lastResort []string

	sliceCount int
	port       chosenPort
	mismatch   error // why none of the listed pods fits the configuration
}

func (l *podList) isNotReady(addr string) bool {
	_, found := slices.BinarySearch(l.notReady, addr)
	return found
}

// A podState is what a slice says of a pod. A pod may be in two slices for a while;
// if they disagree, the greater state counts.
type podState uint8

const (
	podReady podState = iota
	podNotReady
	podLastResort // terminating, but serving
	podGone       // terminating, and not serving
)

func stateOf(c discoveryv1.EndpointConditions) podState {
	// publishNotReadyAddresses forces ready to true, but leaves serving as it is.
	ready, serving := c.Ready == nil || *c.Ready, c.Serving == nil || *c.Serving
	switch terminating := c.Terminating != nil && *c.Terminating; {
	case terminating && serving:
		return podLastResort
	case terminating:
		return podGone
	case ready && serving:
		return podReady
	default:
		return podNotReady
	}
}

func newPodList(all []*discoveryv1.EndpointSlice, family discoveryv1.AddressType, portName string, before chosenPort) *podList {
	list := &podList{sliceCount: len(all), port: before}
	all = slices.DeleteFunc(all, func(s *discoveryv1.EndpointSlice) bool { return len(s.Endpoints) == 0 })
	if len(all) == 0 {
		return list
	}
	family = cmp.Or(family, defaultFamily(all))
	chosen := true
	if list.port = (chosenPort{name: portName}); portName == "" {
		list.port, chosen = before.follow(all)
	}

	type pod struct {
		addr string
		uid  types.UID
	}
	pods := map[pod]podState{}
	for _, slice := range all {
		port, found := portOf(slice, list.port)
		if !found || !chosen || slice.AddressType != family {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			if len(endpoint.Addresses) == 0 {
				continue
			}
			p := pod{addr: net.JoinHostPort(endpoint.Addresses[0], port)} // any more are the same pod's
			if endpoint.TargetRef != nil {
				p.uid = endpoint.TargetRef.UID
			}
			pods[p] = max(pods[p], stateOf(endpoint.Conditions))
		}
	}
	if len(pods) == 0 {
		list.mismatch = describeMismatch(all, family, portName)
	}

	// A new pod may have the address of one that is still listed, and then it counts.
	states := map[string]podState{}
	for p, state := range pods {
		if other, taken := states[p.addr]; !taken || state < other {
			states[p.addr] = state
		}
	}
	var byState [podGone + 1][]string
	for _, addr := range slices.Sorted(maps.Keys(states)) {
		byState[states[addr]] = append(byState[states[addr]], addr)
	}
	list.ready, list.notReady, list.lastResort = byState[podReady], byState[podNotReady], byState[podLastResort]
	return list
}

func defaultFamily(all []*discoveryv1.EndpointSlice) discoveryv1.AddressType {
	has := func(family discoveryv1.AddressType) bool {
		return slices.ContainsFunc(all, func(s *discoveryv1.EndpointSlice) bool { return s.AddressType == family })
	}
	if has(discoveryv1.AddressTypeIPv6) && !has(discoveryv1.AddressTypeIPv4) {
		return discoveryv1.AddressTypeIPv6
	}
	return discoveryv1.AddressTypeIPv4
}

func describeMismatch(all []*discoveryv1.EndpointSlice, family discoveryv1.AddressType, portName string) error {
	hasFamily, names := false, map[string]bool{}
	for _, slice := range all {
		if slice.AddressType == family {
			hasFamily = true
			for _, port := range slice.Ports {
				names[nameOf(port)] = true
			}
		}
	}
	switch {
	case !hasFamily:
		return fmt.Errorf("it lists no %s address, only other kinds; see EndpointsConfig.Family", family)
	case len(names) == 0:
		return fmt.Errorf("its %s pods have no ports; see the Service's ports and their targetPort", family)
	default:
		return fmt.Errorf("EndpointsConfig.Port is %q, but the ports are named %q", portName, slices.Sorted(maps.Keys(names)))
	}
}
