package controller

import (
	"slices"
	"testing"
)

func TestNamespacesTakeTurnsInTheWorkQueue(t *testing.T) {
	queue := newWorkQueue(newMetrics())
	defer queue.ShutDown()
	for _, name := range []string{"a1", "a2", "a3", "a1", "b1", "b2", "c1"} {
		queue.Add(key{kind: jobKind, namespace: name[:1], name: name})
	}
	var got []string
	for queue.Len() > 0 {
		k, _ := queue.Get()
		got = append(got, k.name)
	}
	if want := []string{"a1", "b1", "c1", "a2", "b2", "a3"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
