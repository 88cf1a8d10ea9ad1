package service

import (
	"crypto/tls"
	"net/http"
	"reflect"
)

// This file tells whether an HTTP server is meant to serve TLS. A program used to say so by
// calling ListenAndServeTLS, so all that is left to go by is the server's TLSConfig.

// hasCertificate is the test that ServeTLS makes before it looks for files.
func hasCertificate(c *tls.Config) bool {
	return c != nil && (len(c.Certificates) > 0 || c.GetCertificate != nil || c.GetConfigForClient != nil)
}

// asksForTLS reports whether somebody has given the server TLS settings. What
// http2.ConfigureServer leaves on a plain server does not count.
func asksForTLS(server *http.Server) bool {
	if server.TLSConfig == nil {
		return false
	}
	if _, configuredForHTTP2 := server.TLSNextProto["h2"]; !configuredForHTTP2 {
		return true
	}
	settings := reflect.ValueOf(server.TLSConfig).Elem()
	for i := range settings.NumField() {
		field := settings.Type().Field(i)
		leftByHTTP2 := field.Name == "NextProtos" || field.Name == "PreferServerCipherSuites"
		if field.IsExported() && !leftByHTTP2 && !settings.Field(i).IsZero() {
			return true
		}
	}
	return false
}

// demandsClientCertificate reports whether a client without one, such as a kubelet, is refused.
func demandsClientCertificate(c *tls.Config) bool {
	return c != nil && (c.ClientAuth == tls.RequireAnyClientCert || c.ClientAuth == tls.RequireAndVerifyClientCert)
}

// embeddedHTTPServer returns the http.Server that a struct embeds, or nil.
func embeddedHTTPServer(server Server) *http.Server {
	outer := reflect.Indirect(reflect.ValueOf(server))
	if outer.Kind() != reflect.Struct {
		return nil
	}
	field, found := outer.Type().FieldByName("Server")
	if !found || !field.Anonymous {
		return nil
	}
	value, err := outer.FieldByIndexErr(field.Index)
	if err != nil || !value.CanInterface() {
		return nil
	}
	if value.Kind() == reflect.Struct && value.CanAddr() {
		value = value.Addr()
	}
	inner, _ := value.Interface().(*http.Server)
	return inner
}
