package envvalue

import "strings"

// FromKubernetes reports whether a variable is one of those that the kubelet
// sets for every Service in the namespace.
func FromKubernetes(name, value string) bool {
	if strings.HasSuffix(name, "_SERVICE_HOST") || strings.Contains(name+"_", "_SERVICE_PORT_") {
		return true
	}
	if strings.HasSuffix(name, "_PORT") {
		if scheme, _, ok := strings.Cut(value, "://"); ok && isProtocol(strings.ToUpper(scheme)) {
			return true
		}
	}
	// NAME_PORT_80_TCP, and the same with _ADDR, _PORT or _PROTO.
	words := strings.Split(name, "_")
	if last := words[len(words)-1]; last == "ADDR" || last == "PORT" || last == "PROTO" {
		words = words[:len(words)-1]
	}
	n := len(words)
	return n > 3 && words[n-3] == "PORT" && strings.Trim(words[n-2], "0123456789") == "" && isProtocol(words[n-1])
}

func isProtocol(s string) bool { return s == "TCP" || s == "UDP" || s == "SCTP" }
