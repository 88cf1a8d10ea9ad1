// Package validate inspects the values that users hand in.
package validate

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// IsNil reports whether v is nil, or holds a nil pointer or function.
func IsNil(v any) bool { // any: callers have various interface types
	r := reflect.ValueOf(v)
	canBeNil := r.Kind() == reflect.Pointer || r.Kind() == reflect.Func
	if canBeNil {
		return r.IsNil()
	}
	return v == nil
}

// Of calls v's Validate method, if v is not nil and has one.
func Of(v any) error {
	if v, ok := v.(interface{ Validate() error }); ok && !IsNil(v) {
		return v.Validate()
	}
	return nil
}

// Duration refuses one that is negative, or so short that its unit was forgotten.
func Duration(field string, d time.Duration) error {
	switch {
	case d < 0:
		return fmt.Errorf("%s is negative: %v", field, d)
	case d > 0 && d < time.Millisecond:
		return fmt.Errorf("%s is %v, since a bare number in Go is nanoseconds: "+
			"write %d * time.Second or %[3]d * time.Millisecond", field, d, int64(d))
	}
	return nil
}

// Wait is Duration for a wait that may be left out. Zero stands for its default, so
// time.Nanosecond is how to say that.
func Wait(field string, d time.Duration) error {
	if d == time.Nanosecond {
		return nil
	}
	return Duration(field, d)
}

// Port reports whether s is a number from 1 to 65535.
func Port(s string) bool {
	n, err := strconv.ParseUint(s, 10, 16)
	return err == nil && n > 0
}

// Name reports whether s can name a check, a group or a variable. It refuses "."
// and "..", which no URL path could address.
func Name(s string) bool {
	if s == "" || s == "." || s == ".." || len(s) > 128 {
		return false
	}
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return strings.Trim(s, allowed) == ""
}
