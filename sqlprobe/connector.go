package sqlprobe

import (
	"database/sql"
	"database/sql/driver"
	"reflect"
	"strings"
	"unsafe"
)

// This file looks behind a *sql.DB, for the means to open a connection beside the pool.
//
// No public call does that. Through the pool, a new connection can be had only by taking
// all the idle ones from the application, and from a full pool only by closing one. So we
// read two private fields, database/sql's connector and pgx's pool, which never change once
// they are set. If a release renames one, we do without it, and a test fails.

// connectorOf returns what db opens its connections with, or nil.
func connectorOf(db *sql.DB) driver.Connector {
	field := readable(reflect.ValueOf(db).Elem().FieldByName("connector"))
	if !field.IsValid() {
		return nil
	}
	connector, _ := reflect.TypeAssert[driver.Connector](field)
	return connector
}

// readable opens a private field of an addressable struct. It leaves the zero Value as it is.
func readable(field reflect.Value) reflect.Value {
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()
}

// A pgxPool is the *pgxpool.Pool beneath a *sql.DB that stdlib.OpenDBFromPool has made.
type pgxPool struct {
	pool      reflect.Value
	connector reflect.Type // It is the type of pgx's connector.
}

// pgxStat is the part of *pgxpool.Stat that we use.
type pgxStat interface {
	IdleConns() int32
	AcquiredConns() int32
	MaxConns() int32
	AcquireCount() int64
}

// pgxPoolOf returns the pgxpool from which a connector, or one that it wraps, borrows; or nil.
func pgxPoolOf(connector reflect.Value, wrappers int) *pgxPool {
	connector = pointee(connector)
	if connector.Kind() != reflect.Struct || wrappers > maxWrappers {
		return nil
	}
	if !connector.CanAddr() {
		copied := reflect.New(connector.Type()).Elem()
		copied.Set(connector)
		connector = copied
	}
	if strings.HasSuffix(connector.Type().PkgPath(), "jackc/pgx/v5/stdlib") {
		pool := readable(connector.FieldByName("pool"))
		if pool.Kind() != reflect.Pointer || pool.IsNil() {
			return nil
		}
		return &pgxPool{pool: pool, connector: connector.Type()}
	}
	for i := range connector.NumField() {
		field := connector.Field(i)
		if field.Type().Implements(reflect.TypeFor[driver.Connector]()) {
			return pgxPoolOf(readable(field), wrappers+1)
		}
	}
	return nil
}

func (p *pgxPool) usage() usage {
	stat, ok := reflect.TypeAssert[pgxStat](p.pool.MethodByName("Stat").Call(nil)[0])
	if !ok {
		return usage{}
	}
	return usage{
		idle:  int(stat.IdleConns()),
		inUse: int(stat.AcquiredConns()),
		limit: int(stat.MaxConns()),
		loans: stat.AcquireCount(),
	}
}

// directConnector returns what stdlib.GetConnector would for the pool's configuration, or
// nil. It has the pool's hooks, since those may supply the password or choose a role.
func (p *pgxPool) directConnector() driver.Connector {
	config := p.pool.MethodByName("Config").Call(nil)[0].Elem()
	direct := reflect.New(p.connector).Elem()
	if !assign(direct.FieldByName("ConnConfig"), config.FieldByName("ConnConfig").Elem()) {
		return nil
	}
	for _, name := range []string{"BeforeConnect", "AfterConnect", "ResetSession"} {
		field := direct.FieldByName(name)
		if field.Kind() != reflect.Func {
			return nil
		}
		hook := config.FieldByName(name)
		if !hook.IsValid() || hook.IsNil() {
			hook = reflect.MakeFunc(field.Type(), returnNoError)
		}
		if !assign(field, hook) {
			return nil
		}
	}
	connector, _ := reflect.TypeAssert[driver.Connector](direct)
	return connector
}

func returnNoError([]reflect.Value) []reflect.Value {
	return []reflect.Value{reflect.Zero(reflect.TypeFor[error]())}
}

// assign sets field to value, and reports whether it could.
func assign(field, value reflect.Value) bool {
	if !field.CanSet() || !value.Type().AssignableTo(field.Type()) {
		return false
	}
	field.Set(value)
	return true
}
