package watchdog

import (
	"reflect"

	"k8s.io/client-go/tools/cache"
)

// HasStarted reports whether an informer has been started. One that does not tell counts as started.
//
// client-go's informers have a method for this, but their interface lacks it. So a wrapper that
// embeds the interface hides it, and from v0.37 on every factory hands out such a wrapper.
func HasStarted(informer cache.SharedInformer) bool {
	if telling, tells := informer.(interface{ HasStarted() bool }); tells {
		return telling.HasStarted()
	}
	if inner := embeddedIn(informer); inner != nil {
		return HasStarted(inner)
	}
	return true
}

// embeddedIn returns the informer that a wrapper embeds, or nil.
func embeddedIn(informer cache.SharedInformer) cache.SharedInformer {
	wrapper := reflect.Indirect(reflect.ValueOf(informer))
	if wrapper.Kind() != reflect.Struct {
		return nil
	}
	for i := range wrapper.NumField() {
		if field := wrapper.Type().Field(i); !field.Anonymous || !field.IsExported() {
			continue
		}
		if inner, isInformer := wrapper.Field(i).Interface().(cache.SharedInformer); isInformer {
			return inner
		}
	}
	return nil
}
