package backends

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/health/health/httpprobe"
)

// This file is the default probe.

func askReadyz(ctx context.Context, addr string) error {
	return httpprobe.New("http://"+addr+"/readyz", httpprobe.Config{}).Check(ctx)
}

var errCatchAll = errors.New("answers 200 on any path, so /readyz cannot tell whether it is ready")

// control returns nil if an address has a real /readyz: a path that cannot exist is
// refused, or else only /readyz says "ok".
func control(ctx context.Context, addr string) error {
	saysOK := func(path string) (ok bool, err error) {
		err = httpprobe.New("http://"+addr+path, httpprobe.Config{Judge: func(resp *http.Response) error {
			body, err := io.ReadAll(io.LimitReader(resp.Body, 4))
			ok = strings.TrimSpace(string(body)) == "ok"
			return err
		}}).Check(ctx)
		return ok, err
	}
	anyOK, err := saysOK("/readyz-does-not-exist")
	if isRefusal(err) {
		return nil
	}
	if err != nil {
		return err
	}
	if ok, err := saysOK("/readyz"); err != nil || ok && !anyOK {
		return err
	}
	return fmt.Errorf("%s %w", addr, errCatchAll)
}

func isRefusal(err error) bool {
	var status *httpprobe.StatusError
	return errors.As(err, &status) && status.Code >= http.StatusBadRequest
}
