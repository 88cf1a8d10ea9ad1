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

// verifyReadyz returns nil if an address has a real /readyz: a path that cannot exist is
// refused, or else only /readyz says "ok".
func verifyReadyz(ctx context.Context, addr string) error {
	anyPathSaysOK, err := saysOK(ctx, "http://"+addr+"/readyz-does-not-exist")
	if isRefusal(err) {
		return nil
	}
	if err != nil {
		return err
	}
	readyzSaysOK, err := saysOK(ctx, "http://"+addr+"/readyz")
	if err != nil {
		return err
	}
	if readyzSaysOK && !anyPathSaysOK {
		return nil
	}
	return fmt.Errorf("%s %w", addr, errCatchAll)
}

// saysOK reports whether the body at a URL is "ok".
func saysOK(ctx context.Context, url string) (ok bool, err error) {
	readBody := func(resp *http.Response) error {
		body, err := io.ReadAll(io.LimitReader(resp.Body, 4))
		ok = strings.TrimSpace(string(body)) == "ok"
		return err
	}
	err = httpprobe.New(url, httpprobe.Config{Judge: readBody}).Check(ctx)
	return ok, err
}

func isRefusal(err error) bool {
	var status *httpprobe.StatusError
	return errors.As(err, &status) && status.Code >= http.StatusBadRequest
}
