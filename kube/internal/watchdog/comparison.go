package watchdog

import (
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// A comparison holds a watch's events against an informer's store.
//
// That an event follows the informer's version does not prove that it was missed. An informer
// whose WatchFunc ignores its options gets all objects anew with each watch, in the order of
// their names. Its version is then that of the last one, however old that is.
type comparison struct {
	informer cache.SharedInformer
	proof    string // It describes an event that was missed, whatever follows it.

	// latest describes the last event for each object. The text is empty if the store agrees with it.
	latest map[string]string
}

func newComparison(informer cache.SharedInformer) *comparison {
	return &comparison{informer: informer, latest: map[string]string{}}
}

var changeNames = map[watch.EventType]string{
	watch.Added:    "the arrival",
	watch.Modified: "a change",
	watch.Deleted:  "the removal",
}

// add takes in an event, and reports whether later ones can still matter.
func (c *comparison) add(event watch.Event) (more bool) {
	if event.Type == watch.Bookmark {
		return true
	}
	version := versionOf(event.Object)
	key, err := cache.MetaNamespaceKeyFunc(event.Object)
	change := fmt.Sprintf("%s of %q", changeNames[event.Type], key)
	if err != nil || version == 0 {
		c.proof = change // Without a name and a version, nothing can speak for the store.
		return false
	}

	stored, exists, _ := c.informer.GetStore().GetByKey(key) // An informer's store returns no error.
	switch {
	case exists && versionOf(stored) < version:
		c.proof = change
		return false
	case !exists && event.Type != watch.Deleted:
		c.latest[key] = change // A later event may remove the object.
	default:
		c.latest[key] = ""
	}
	return true
}

// missed describes an event that the store lacks, or returns "" if it has them all.
func (c *comparison) missed() string {
	if c.proof != "" {
		return c.proof
	}
	var first string
	for _, change := range c.latest {
		if change == "" {
			continue
		}
		if first == "" || change < first {
			first = change
		}
	}
	return first
}

// coversStore reports whether there has been an event for every object in the store.
func (c *comparison) coversStore() bool {
	for _, key := range c.informer.GetStore().ListKeys() {
		if _, seen := c.latest[key]; !seen {
			return false
		}
	}
	return true
}

// versionOf returns an object's resource version, or zero if it has none that is a number.
func versionOf(object any) uint64 { // A store holds its objects as this type.
	accessor, err := meta.Accessor(object)
	if err != nil {
		return 0
	}
	version, _ := strconv.ParseUint(accessor.GetResourceVersion(), 10, 64)
	return version
}
