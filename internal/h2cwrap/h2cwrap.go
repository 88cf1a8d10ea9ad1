// Package h2cwrap puts middleware where it sees every request of a server whose handler is
// that of golang.org/x/net/http2/h2c.
//
// That handler takes over whole connections, and serves their requests itself. Middleware
// round it sees one long request for each connection, and none of those inside.
package h2cwrap

import (
	"cmp"
	"net/http"
	"reflect"
)

// Apply returns a server's handler with wrap applied: inside it if it is h2c's, and otherwise
// round it. A nil handler stands for http.DefaultServeMux, as it does in a server.
func Apply(handler http.Handler, wrap func(http.Handler) http.Handler) http.Handler {
	handler = cmp.Or[http.Handler](handler, http.DefaultServeMux)
	outer := reflect.Indirect(reflect.ValueOf(handler))
	if outer.Kind() != reflect.Struct || outer.Type().PkgPath() != "golang.org/x/net/http2/h2c" {
		return wrap(handler)
	}

	// The type is unexported, but its field Handler is exported. The copy keeps the rest.
	copied := reflect.New(outer.Type())
	copied.Elem().Set(outer)
	field := copied.Elem().FieldByName("Handler")
	if !field.IsValid() || field.Type() != reflect.TypeFor[http.Handler]() {
		return wrap(handler)
	}
	inner, _ := field.Interface().(http.Handler)
	field.Set(reflect.ValueOf(Apply(inner, wrap)))
	return copied.Interface().(http.Handler)
}
