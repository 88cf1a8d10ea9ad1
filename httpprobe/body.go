package httpprobe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/health/health/checkkit"
)

// maxBody is the most that is read of a body.
const maxBody = 64 << 10

// inspect says what is wrong with a response whose status is expected. It reads
// no more of the body than that takes.
func (c *Checker) inspect(ctx context.Context, resp *http.Response) error {
	var seen bytes.Buffer
	var err error
	body := io.LimitReader(resp.Body, maxBody)
	switch {
	case c.cfg.Expect != "":
		err = readUntil(body, &seen, []byte(c.cfg.Expect))
		if errors.Is(err, io.EOF) {
			return c.lacksExpected(seen.Len())
		}
	case c.cfg.Judge != nil:
		// The judge reads what it needs.
	case resp.ContentLength < 0:
		// A stream may never end, but headers alone prove little. So we wait for one byte.
		_, err = io.Copy(io.Discard, io.LimitReader(body, 1))
	default:
		_, err = io.Copy(io.Discard, body)
	}
	if err != nil {
		return fmt.Errorf("reading the body: %w", checkkit.Blame(ctx, err))
	}
	if c.cfg.Judge == nil {
		return nil
	}
	return c.askJudge(ctx, resp, &seen)
}

// lacksExpected describes a body that has been read without finding Config.Expect.
func (c *Checker) lacksExpected(bytesRead int) error {
	if bytesRead == maxBody {
		return fmt.Errorf("the body lacks %s in the 64 KiB that are read", checkkit.Quote(c.cfg.Expect))
	}
	return fmt.Errorf("the body lacks %s", checkkit.Quote(c.cfg.Expect))
}

// askJudge gives Config.Judge the response with its body from the start. seen is the part
// of the body that has been read already.
func (c *Checker) askJudge(ctx context.Context, resp *http.Response, seen io.Reader) error {
	whole := *resp
	body := io.NopCloser(io.MultiReader(seen, resp.Body))
	whole.Body = http.MaxBytesReader(nil, body, maxBody)

	err := checkkit.SafeError(c.cfg.Judge(&whole))
	if err == nil {
		return nil
	}
	var tooLong *http.MaxBytesError
	if errors.As(err, &tooLong) {
		return errors.New("the body is longer than the 64 KiB that are read")
	}
	return checkkit.Blame(ctx, err)
}

// readUntil copies from r until seen holds text. It returns io.EOF if r ends first.
func readUntil(r io.Reader, seen *bytes.Buffer, text []byte) error {
	chunk := make([]byte, 4<<10)
	for {
		from := max(0, seen.Len()-len(text))
		n, err := r.Read(chunk)
		seen.Write(chunk[:n])
		if bytes.Contains(seen.Bytes()[from:], text) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// A rejection is a response that failed in spite of its status. It does not join
// the two, since the status would then outweigh a cause that is only a warning.
type rejection struct {
	status *StatusError
	cause  error
}

func (r *rejection) Error() string { return fmt.Sprintf("%v, but %v", r.status, r.cause) }
func (r *rejection) Unwrap() error { return r.cause }

// As takes any because errors.As requires it.
func (r *rejection) As(target any) bool { return errors.As(r.status, target) }
