// Package validate inspects the interface values that users hand in.
package validate

import "reflect"

// IsNil reports whether v is nil, or holds a nil pointer or function.
func IsNil(v any) bool { // any: callers have various interface types
	r := reflect.ValueOf(v)
	return v == nil || (r.Kind() == reflect.Pointer || r.Kind() == reflect.Func) && r.IsNil()
}

// Of calls v's Validate method, if v is not nil and has one.
func Of(v any) error {
	if v, ok := v.(interface{ Validate() error }); ok && !IsNil(v) {
		return v.Validate()
	}
	return nil
}
