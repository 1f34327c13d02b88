package informer

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/cache"
)

// apply makes one change to the indexer, and then tells the handlers.
func (i *informer) apply(delta cache.Delta, initial bool) error {
	obj := delta.Object
	if delta.Type == cache.Deleted {
		if err := i.indexer.Delete(obj); err != nil {
			return err
		}
		i.publish(event{kind: deleted, obj: obj})
		return nil
	}

	key, err := cache.MetaNamespaceKeyFunc(obj)
	if err != nil {
		return err
	}
	old, existed, err := i.indexer.GetByKey(key)
	if err != nil {
		return err
	}
	if err := i.indexer.Update(obj); err != nil {
		return err
	}
	i.mutations.AddObject(obj)
	if !existed {
		i.publish(event{kind: added, obj: obj, initial: initial})
		return nil
	}

	// Both have metadata, or they would have no key.
	before, _ := meta.Accessor(old)
	after, _ := meta.Accessor(obj)
	switch {
	case before.GetUID() != after.GetUID():
		// Deleted and made again while no watch was open. Passed on as an update,
		// the end of the first object would go unnoticed.
		i.publish(event{kind: deleted, obj: cache.DeletedFinalStateUnknown{Key: key, Obj: old}})
		i.publish(event{kind: added, obj: obj, initial: initial})
	case delta.Type == cache.Replaced && after.GetResourceVersion() != "" && after.GetResourceVersion() == before.GetResourceVersion():
		// Listed again, and unchanged.
	default:
		i.publish(event{kind: updated, old: old, obj: obj})
	}
	return nil
}
