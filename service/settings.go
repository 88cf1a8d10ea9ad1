package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/bearer"
	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/httpcall"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
	"github.com/health/health/reload"
	"github.com/health/health/witness"
)

// This file reads the service's variables, and follows those that can change.

// These are the variables' names after the prefix.
const (
	dirsVariable      = "DIRS"
	probeAddrVariable = "PROBE_ADDR"
	killAfterVariable = "KILL_AFTER" // Package drain reads it.
	versionVariable   = "VERSION"    // Package witness reads it.
	peersVariable     = "PEERS"
	tokenVariable     = "PEER_TOKEN"
)

// readOnce are the variables whose changes need a restart.
func readOnce() []string {
	return []string{dirsVariable, probeAddrVariable, killAfterVariable, versionVariable}
}

// settings hold what the variables have come to.
type settings struct {
	probeAddr string
	problem   health.Gate // It warns while the peers or the token cannot be applied.

	// seen holds each variable's value at the last look. Only followSettings uses it after New.
	seen map[string]string
}

// readSettings applies the variables for the first time.
func (s *Service) readSettings() error {
	s.settings.seen = map[string]string{}
	s.settings.problem.Open()
	all := append(readOnce(), peersVariable, tokenVariable)
	for _, suffix := range all {
		s.hasChanged(suffix) // This declares it, so that a file of that name which cannot be read is refused.
	}
	filesErr := s.followFiles()
	for _, suffix := range all {
		if suffix != dirsVariable {
			s.hasChanged(suffix) // The files may have set it, in time for what follows.
		}
	}
	return errors.Join(filesErr, s.readProbeAddr(), s.joinFleet())
}

// hasChanged reports whether a variable differs from what it was at the last call.
func (s *Service) hasChanged(suffix string) bool {
	_, value := s.reg.Variable(suffix)
	changed := value != s.settings.seen[suffix]
	s.settings.seen[suffix] = value
	return changed
}

func (s *Service) nameOf(suffix string) string {
	name, _ := s.reg.Variable(suffix)
	return name
}

func (s *Service) hasToken() bool {
	_, token := s.reg.Variable(tokenVariable)
	return token != "" || s.cfg.Witness.Token != ""
}

func (s *Service) followFiles() error {
	dirs := s.cfg.Dirs
	if _, value := s.reg.Variable(dirsVariable); value != "" {
		dirs = envvalue.Paths(value)
	}
	if len(dirs) == 0 {
		return nil
	}
	files, err := reload.New(s.reg, reload.Config{Dirs: dirs})
	if err != nil {
		return err
	}
	s.add(background{"variables", files.Run})
	return s.register(health.Check{Name: "variables", Checker: health.CheckerFunc(func(ctx context.Context) error {
		return errors.Join(files.Check(ctx), s.settings.problem.Check(ctx))
	})})
}

func (s *Service) readProbeAddr() error {
	source, addr := s.reg.Variable(probeAddrVariable)
	if addr == "" {
		source, addr = "Config.ProbeAddr", strings.TrimSpace(s.cfg.ProbeAddr)
	}
	if addr == "" {
		return nil
	}
	addr = strings.TrimSuffix(strings.TrimPrefix(addr, "http://"), "/")
	if validate.Port(addr) {
		addr = ":" + addr
	}
	s.settings.probeAddr = addr
	if s.cfg.Listen != nil { // Its addresses may have any form.
		return nil
	}
	if _, port, err := net.SplitHostPort(addr); err != nil || port != "0" && !validate.Port(port) {
		return fmt.Errorf("%s=%s: want a port or host:port, such as :8081", source, safetext.Quote(addr))
	}
	return nil
}

// joinFleet makes the fleet, if the replica has peers.
func (s *Service) joinFleet() error {
	peers, token, err := s.peersAndToken()
	s.tokens = bearer.New(token)
	if err != nil || peers == nil {
		return err
	}
	cfg := s.cfg.Witness
	cfg.Name = cmp.Or(cfg.Name, s.cfg.Name)
	cfg.Peers, cfg.Token = peers, token
	cfg.Private = true // The service itself keeps strangers away from the fleet.
	s.fleet, err = witness.NewFleet(s.reg, cfg)
	return err
}

// peersAndToken returns what the variables say, or else what Config does. The peers may be nil.
func (s *Service) peersAndToken() (witness.Peers, string, error) {
	name, list := s.reg.Variable(peersVariable)
	peers, peersErr := parsePeers(list)
	if peersErr != nil {
		peersErr = fmt.Errorf("%s: %w", name, peersErr)
	}
	if peers == nil {
		peers = s.cfg.Witness.Peers
	}

	name, token := s.reg.Variable(tokenVariable)
	tokenErr := bearer.Validate(token)
	if tokenErr != nil {
		tokenErr = fmt.Errorf("%s %w", name, tokenErr)
	}
	return peers, cmp.Or(token, s.cfg.Witness.Token), errors.Join(peersErr, tokenErr)
}

// parsePeers takes one address for a name that resolves to every replica, and several for
// one replica each. It returns nil for none.
func parsePeers(list string) (witness.Peers, error) {
	var urls []string
	for i, addr := range envvalue.Words(list) {
		url, err := witnessURL(addr)
		if err != nil {
			return nil, fmt.Errorf("peer %d: %w", i+1, err)
		}
		urls = append(urls, url)
	}
	switch len(urls) {
	case 0:
		return nil, nil
	case 1:
		peers := witness.DNS(urls[0], nil)
		return peers, validate.Of(peers)
	default:
		return witness.Static(urls...), nil
	}
}

// witnessURL completes a peer's address with the scheme and the path that it leaves out.
func witnessURL(addr string) (string, error) {
	scheme, rest, hasScheme := strings.Cut(addr, "://")
	if !hasScheme {
		scheme, rest = "http", addr
	}
	host, path, _ := strings.Cut(rest, "/")
	isSRV := strings.HasPrefix(host, "_") // Such a name brings its ports.
	if _, port, _ := net.SplitHostPort(host); !hasScheme && !isSRV && !validate.Port(port) {
		return "", fmt.Errorf("%s needs a port from 1 to 65535, as in shop-peers:8080", safetext.Quote(host))
	}
	url := scheme + "://" + host + "/" + cmp.Or(path, "witness")
	_, err := httpcall.Parse(url)
	return url, err
}

// followSettings applies the variables that change, until ctx ends.
func (s *Service) followSettings(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		for _, suffix := range readOnce() {
			if s.hasChanged(suffix) {
				s.log.Add(slog.LevelWarn, "health variable has changed, but is read only when the process starts", nil,
					"variable", s.nameOf(suffix))
			}
		}
		peersChanged, tokenChanged := s.hasChanged(peersVariable), s.hasChanged(tokenVariable)
		if !peersChanged && !tokenChanged {
			continue
		}
		if err := s.reconfigureFleet(); err != nil {
			s.log.Add(slog.LevelWarn, "health variables cannot be applied: the last good peers and token stay", err)
			s.settings.problem.Shut(health.Degraded(health.WithReason(err, "bad variables")))
			continue
		}
		s.settings.problem.Open()
		s.log.Add(slog.LevelInfo, "health service follows its variables", nil, "peers_changed", peersChanged, "token_changed", tokenChanged)
		if tokenChanged && !s.hasToken() {
			s.log.Add(slog.LevelWarn, "health service has no token any more, so the witness answers any listed peer", nil,
				"variable", s.nameOf(tokenVariable))
		}
	}
}

func (s *Service) reconfigureFleet() error {
	peers, token, err := s.peersAndToken()
	switch {
	case err != nil:
		return err
	case s.fleet == nil && peers != nil:
		return fmt.Errorf("%s: a replica that has started without peers needs a restart to join them", s.nameOf(peersVariable))
	case s.fleet == nil:
		s.tokens.Set(token)
		return nil
	case peers == nil:
		return fmt.Errorf("%s: a replica that has started with peers needs a restart to leave them", s.nameOf(peersVariable))
	}
	return s.fleet.Reconfigure(peers, token)
}
