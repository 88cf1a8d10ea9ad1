package sqlprobe

import (
	"database/sql/driver"
	"reflect"
	"regexp"
)

// An engine is the kind of database behind a driver. It decides what closing a connection
// would lose, and whether we can tell a refused login from other errors.
type engine int32

const (
	unknownEngine engine = iota
	server               // It is PostgreSQL, MySQL or SQL Server, through a driver whose errors we can read.
	embedded             // It runs in this process: it has no logins, and a connection may hold the data.
)

// These match the import paths of drivers.
var (
	serverDrivers   = regexp.MustCompile(`jackc/pgx|lib/pq|pgdriver|go-sql-driver/mysql|go-mssqldb`)
	embeddedDrivers = regexp.MustCompile(`(?i)sqlite|sqlcipher|duckdb|go-libsql|ramsql|chaisql`)
)

// maxWrappers is how many layers of tracing or metrics we look through.
const maxWrappers = 4

// engineOf recognises a driver or a connection by its package, or by that of one that it wraps.
func engineOf(value reflect.Value, wrappers int) engine {
	value = pointee(value)
	if value.Kind() != reflect.Struct || wrappers > maxWrappers {
		return unknownEngine
	}
	path := value.Type().PkgPath()
	switch {
	case serverDrivers.MatchString(path):
		return server
	case embeddedDrivers.MatchString(path):
		return embedded
	}
	for i := range value.NumField() {
		field := value.Field(i)
		isConn := field.Type().Implements(reflect.TypeFor[driver.Conn]())
		isDriver := field.Type().Implements(reflect.TypeFor[driver.Driver]())
		if !isConn && !isDriver {
			continue
		}
		if found := engineOf(field, wrappers+1); found != unknownEngine {
			return found
		}
	}
	return unknownEngine
}

// pointee follows pointers and interfaces. It returns the zero Value if one is nil.
func pointee(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}
