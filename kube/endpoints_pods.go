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
	mismatch   error // It says why none of the listed pods fits the configuration.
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
	podLastResort // It is terminating, but still serves.
	podGone       // It is terminating, and no longer serves.
)

func stateOf(c discoveryv1.EndpointConditions) podState {
	// publishNotReadyAddresses forces ready to true, but leaves serving as it is.
	ready := c.Ready == nil || *c.Ready
	serving := c.Serving == nil || *c.Serving
	terminating := c.Terminating != nil && *c.Terminating
	switch {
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

// newPodList reads a Service's slices. family and portName are those of the configuration,
// and before is the port that the previous list used.
func newPodList(
	all []*discoveryv1.EndpointSlice, family discoveryv1.AddressType, portName string, before chosenPort,
) *podList {
	list := &podList{sliceCount: len(all), port: before}
	all = slices.DeleteFunc(all, func(s *discoveryv1.EndpointSlice) bool { return len(s.Endpoints) == 0 })
	if len(all) == 0 {
		return list
	}
	family = cmp.Or(family, defaultFamily(all))
	hasPort := true
	if portName == "" {
		list.port, hasPort = before.follow(all)
	} else {
		list.port = chosenPort{name: portName}
	}

	var states map[string]podState
	if hasPort {
		states = statesByAddress(podsIn(all, family, list.port))
	}
	if len(states) == 0 {
		list.mismatch = describeMismatch(all, family, portName)
	}
	for _, addr := range slices.Sorted(maps.Keys(states)) {
		switch states[addr] {
		case podReady:
			list.ready = append(list.ready, addr)
		case podNotReady:
			list.notReady = append(list.notReady, addr)
		case podLastResort:
			list.lastResort = append(list.lastResort, addr)
		}
	}
	return list
}

// A podID tells a pod from an earlier one that had the same address.
type podID struct {
	addr string
	uid  types.UID
}

// podsIn returns the state of each pod that has an address of the family, and the port.
func podsIn(all []*discoveryv1.EndpointSlice, family discoveryv1.AddressType, port chosenPort) map[podID]podState {
	pods := map[podID]podState{}
	for _, slice := range all {
		number, found := portOf(slice, port)
		if !found || slice.AddressType != family {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			if len(endpoint.Addresses) == 0 {
				continue
			}
			// Any further addresses belong to the same pod.
			id := podID{addr: net.JoinHostPort(endpoint.Addresses[0], number)}
			if endpoint.TargetRef != nil {
				id.uid = endpoint.TargetRef.UID
			}
			pods[id] = max(pods[id], stateOf(endpoint.Conditions))
		}
	}
	return pods
}

// statesByAddress gives each address one state. A new pod may have the address of an old one
// that is still listed, and then the better state counts.
func statesByAddress(pods map[podID]podState) map[string]podState {
	states := map[string]podState{}
	for id, state := range pods {
		other, taken := states[id.addr]
		if !taken || state < other {
			states[id.addr] = state
		}
	}
	return states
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
	hasFamily := false
	names := map[string]bool{}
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
		sorted := slices.Sorted(maps.Keys(names))
		return fmt.Errorf("EndpointsConfig.Port is %q, but the ports are named %q", portName, sorted)
	}
}
