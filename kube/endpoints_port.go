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
	number  int32    // It is zero until a port has been chosen.
	others  []string // These are the names that have ever been seen beside it.
	several bool     // The Service has other ports now.
}

// follow returns the choice for new slices, and whether they have that port. A slice has
// only the ports that its pods have, so one with a single port proves nothing.
func (c chosenPort) follow(all []*discoveryv1.EndpointSlice) (next chosenPort, found bool) {
	ports := distinctPorts(all)
	chosen, found := c.findIn(ports)
	if !found {
		return c, false
	}
	next = chosenPort{
		name:    nameOf(chosen),
		number:  *chosen.Port,
		others:  slices.Clip(c.others),
		several: len(ports) > 1,
	}
	for _, port := range ports {
		// A port with the same number is the chosen one under a new name.
		isOther := nameOf(port) != next.name && *port.Port != next.number
		if isOther && !slices.Contains(next.others, nameOf(port)) {
			next.others = append(next.others, nameOf(port))
		}
	}
	return next, true
}

// distinctPorts returns the ports that have a number, one for each name.
func distinctPorts(all []*discoveryv1.EndpointSlice) []discoveryv1.EndpointPort {
	var ports []discoveryv1.EndpointPort
	seen := map[string]bool{}
	for _, slice := range all {
		for _, port := range slice.Ports {
			if port.Port != nil && !seen[nameOf(port)] {
				seen[nameOf(port)] = true
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// findIn recognises the chosen port among ports, or makes the first choice if there is only one.
func (c chosenPort) findIn(ports []discoveryv1.EndpointPort) (_ discoveryv1.EndpointPort, found bool) {
	for _, port := range ports {
		if c.number != 0 && nameOf(port) == c.name {
			return port, true
		}
	}
	// The name may have changed: a Service's only port needs none until it gets a second.
	for _, port := range ports {
		if slices.Contains(c.others, nameOf(port)) {
			continue
		}
		if *port.Port == c.number || len(ports) == 1 {
			return port, true
		}
	}
	return discoveryv1.EndpointPort{}, false
}

// portOf returns a port's number, which may differ from one slice to the next.
func portOf(slice *discoveryv1.EndpointSlice, c chosenPort) (number string, found bool) {
	for _, port := range slice.Ports {
		if numberOf(port) > 0 && nameOf(port) == c.name {
			return strconv.Itoa(numberOf(port)), true
		}
	}
	// The slices are renamed one by one, so this one may have the port under another name.
	for _, port := range slice.Ports {
		if numberOf(port) > 0 && numberOf(port) == int(c.number) {
			return strconv.Itoa(numberOf(port)), true
		}
	}
	return "", false
}

func numberOf(port discoveryv1.EndpointPort) int {
	if port.Port == nil {
		return 0
	}
	return int(*port.Port)
}

func nameOf(port discoveryv1.EndpointPort) string {
	if port.Name == nil {
		return ""
	}
	return *port.Name
}
