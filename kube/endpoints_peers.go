package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/health/health/witness"
)

// Peers returns the pods as a witness's peers, with URLs such as
// http://ADDRESS/witness for "http" and "/witness". Unready pods are among them;
// terminating ones are while they serve. Once Run has its first list, a look-up
// sends nothing. [witness.NewFleet] reports a wrong argument.
func (e *Endpoints) Peers(scheme, path string) witness.Peers {
	return endpointPeers{e, scheme, path}
}

type endpointPeers struct {
	endpoints    *Endpoints
	scheme, path string
}

func (p endpointPeers) Validate() error {
	isHTTP := p.scheme == "http" || p.scheme == "https"
	if !isHTTP || !strings.HasPrefix(p.path, "/") {
		return fmt.Errorf(
			"kube: Endpoints.Peers needs http or https, and a path that begins with a slash, not %q and %q",
			p.scheme, p.path)
	}
	return nil
}

func (p endpointPeers) Lookup(ctx context.Context) ([]string, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	if p.endpoints.current.Load() == nil {
		// Check passes only once there is a list.
		err := p.endpoints.Check(ctx)
		if p.endpoints.current.Load() == nil {
			// We pass on the text without its marks, since the witness decides how grave this is.
			return nil, errors.New(err.Error())
		}
	}
	pods := p.endpoints.current.Load()
	if pods.mismatch != nil {
		return nil, fmt.Errorf("%s: %w", p.endpoints.name(), pods.mismatch)
	}
	urls := slices.Concat(pods.ready, pods.notReady, pods.lastResort)
	for i, addr := range urls {
		urls[i] = p.scheme + "://" + addr + p.path
	}
	return urls, nil
}
