package kube

import (
	"slices"
	"strconv"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// A chosenPort is the one in use where the configuration names none: the port that
// was the Service's only one, whatever has been added since.
type chosenPort struct {
	name    string
	number  int32    // zero until one has been chosen
	others  []string // the names that have ever been seen beside it
	several bool     // some are there now
}

// follow returns the choice for new slices, and whether they have that port. A slice has
// only the ports that its pods have, so one with a single port proves nothing.
func (c chosenPort) follow(all []*discoveryv1.EndpointSlice) (next chosenPort, found bool) {
	var ports []discoveryv1.EndpointPort
	for _, slice := range all {
		for _, port := range slice.Ports {
			if port.Port != nil && !slices.ContainsFunc(ports, func(p discoveryv1.EndpointPort) bool { return nameOf(p) == nameOf(port) }) {
				ports = append(ports, port)
			}
		}
	}
	// A Service's only port has no name until it gets a second.
	i := slices.IndexFunc(ports, func(p discoveryv1.EndpointPort) bool { return c.number != 0 && nameOf(p) == c.name })
	if i < 0 {
		i = slices.IndexFunc(ports, func(p discoveryv1.EndpointPort) bool {
			return !slices.Contains(c.others, nameOf(p)) && (*p.Port == c.number || len(ports) == 1)
		})
	}
	if i < 0 {
		return c, false
	}
	next = chosenPort{name: nameOf(ports[i]), number: *ports[i].Port, others: slices.Clip(c.others), several: len(ports) > 1}
	for _, p := range ports {
		// Under its new name, the port is no other.
		if nameOf(p) != next.name && *p.Port != next.number && !slices.Contains(next.others, nameOf(p)) {
			next.others = append(next.others, nameOf(p))
		}
	}
	return next, true
}

// portOf returns a port's number, which may differ from one slice to the next.
func portOf(slice *discoveryv1.EndpointSlice, c chosenPort) (number string, found bool) {
	// The slices are renamed one by one.
	for _, is := range []func(discoveryv1.EndpointPort) bool{
		func(p discoveryv1.EndpointPort) bool { return nameOf(p) == c.name },
		func(p discoveryv1.EndpointPort) bool { return *p.Port == c.number },
	} {
		for _, port := range slice.Ports {
			if port.Port != nil && *port.Port > 0 && is(port) {
				return strconv.Itoa(int(*port.Port)), true
			}
		}
	}
	return "", false
}

func nameOf(port discoveryv1.EndpointPort) string {
	if port.Name == nil {
		return ""
	}
	return *port.Name
}
