package traffic

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// gRPC, gRPC-Web and Connect's streams answer with the status 200 whatever happens. The real
// outcome is in a header, a trailer or the last message of the body. This file reads it.

// isRPC reports whether a request is of one of those protocols.
func isRPC(req *http.Request) bool {
	types := req.Header["Content-Type"]
	return len(types) > 0 && (strings.HasPrefix(types[0], "application/grpc") || strings.HasPrefix(types[0], "application/connect+"))
}

// isConnectUnary reports whether a request that is not [isRPC] is a unary call of Connect's own
// protocol, whose outcome is in its status.
func isConnectUnary(req *http.Request) bool {
	return len(req.Header["Connect-Protocol-Version"]) > 0
}

const (
	// Each message has a prefix: one byte of flags, and four of length.
	prefixLen       = 5
	compressedFlag  = 0x01
	connectEndFlag  = 0x02
	webTrailersFlag = 0x80
	lastFlags       = connectEndFlag | webTrailersFlag

	// maxLastMessage leaves room for a long error, such as a stack, which gRPC-Web sends before the code.
	maxLastMessage = 64 << 10
)

// An rpcBody follows the messages of an answer, and keeps the start of the last one.
type rpcBody struct {
	prefix    []byte
	remaining int64 // This much of the present message is still to come.
	flags     byte
	last      []byte

	// clientSawEnd says that the client was still there for the last message. It may hang up on
	// reading that, before the handler has returned.
	clientSawEnd bool
}

// hasEnded reports whether the whole of the last message has been written.
func (b *rpcBody) hasEnded() bool { return b.flags&lastFlags != 0 && b.remaining == 0 }

func (b *rpcBody) write(p []byte) {
	for len(p) > 0 {
		if b.remaining == 0 {
			n := min(prefixLen-len(b.prefix), len(p))
			b.prefix, p = append(b.prefix, p[:n]...), p[n:]
			if len(b.prefix) == prefixLen {
				b.flags, b.remaining = b.prefix[0], int64(binary.BigEndian.Uint32(b.prefix[1:]))
				b.prefix, b.last = b.prefix[:0], b.last[:0]
			}
			continue
		}
		n := int(min(b.remaining, int64(len(p))))
		if b.flags&lastFlags != 0 {
			b.last = append(b.last, p[:min(n, maxLastMessage-len(b.last))]...)
		}
		b.remaining, p = b.remaining-int64(n), p[n:]
	}
}

// rpcCodes returns the names of gRPC's codes as Connect spells them, in the order of their numbers.
func rpcCodes() []string {
	return []string{
		"ok", "canceled", "unknown", "invalid_argument", "deadline_exceeded", "not_found", "already_exists",
		"permission_denied", "resource_exhausted", "failed_precondition", "aborted", "out_of_range",
		"unimplemented", "internal", "unavailable", "data_loss", "unauthenticated",
	}
}

// outcome returns how the call has ended. One whose end cannot be read is not counted.
func (b *rpcBody) outcome(header http.Header) outcome {
	code := b.code(header)
	switch known := slices.Index(rpcCodes(), code); {
	case known < 0:
		return outcome{class: uncounted}
	case code == "ok":
		return outcome{class: worked}
	case slices.Contains([]string{"unknown", "internal", "unavailable", "data_loss", "deadline_exceeded"}, code):
		return outcome{class: failed, code: rpcCodes()[known]}
	default:
		return outcome{class: refused, code: rpcCodes()[known]}
	}
}

// code returns the name of the call's code, or "".
func (b *rpcBody) code(header http.Header) string {
	for _, name := range []string{"Grpc-Status", http.TrailerPrefix + "Grpc-Status", http.TrailerPrefix + "grpc-status"} {
		if values := header[name]; len(values) > 0 {
			return codeOfNumber(values[0])
		}
	}
	if b.flags&lastFlags == 0 {
		return ""
	}
	last := b.last
	if b.flags&compressedFlag != 0 {
		unzipped, err := gzip.NewReader(bytes.NewReader(last))
		if err != nil {
			return ""
		}
		last, _ = io.ReadAll(io.LimitReader(unzipped, maxLastMessage)) // The start is enough.
	}
	if b.flags&webTrailersFlag != 0 {
		return codeOfWebTrailers(last)
	}
	return codeOfConnectEnd(last)
}

// codeOfWebTrailers reads the last message of gRPC-Web, which has a header on each line.
func codeOfWebTrailers(last []byte) string {
	for line := range bytes.Lines(last) {
		name, value, _ := bytes.Cut(line, []byte(":"))
		if bytes.EqualFold(name, []byte("grpc-status")) {
			return codeOfNumber(string(value))
		}
	}
	return ""
}

// codeOfConnectEnd reads the last message of a Connect stream. It stops at the code, so the rest may be cut off.
func codeOfConnectEnd(last []byte) string {
	end := json.NewDecoder(bytes.NewReader(last))
	if !findField(end, "error") {
		if json.Valid(last) {
			return "ok"
		}
		return ""
	}
	var code string
	if findField(end, "code") && end.Decode(&code) == nil {
		return code
	}
	return ""
}

// findField enters the object that comes next, and reads up to the value of the field of that name.
func findField(d *json.Decoder, name string) bool {
	if start, _ := d.Token(); start != json.Delim('{') {
		return false
	}
	for d.More() {
		if key, _ := d.Token(); key == name {
			return true
		}
		if d.Decode(new(json.RawMessage)) != nil {
			return false
		}
	}
	return false
}

func codeOfNumber(text string) string {
	number, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || number < 0 || number >= len(rpcCodes()) {
		return ""
	}
	return rpcCodes()[number]
}
