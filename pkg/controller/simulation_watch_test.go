package controller

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/gpujob/gpujob/internal/cluster"
)

// simFeed is one informer. Its watch is in order, its FIFO is in order only for
// each key, and its handler runs some time after the indexer has changed.
type simFeed struct {
	cache.Indexer
	leader  *simLeader
	kind    string
	list    func() []metav1.Object
	handler cache.ResourceEventHandler
	// history and unseen are the table's.
	history map[string]simHistory
	unseen  *simHistory

	// wire is what the server has sent, fifo what has arrived, and notices what the handler has yet to see.
	wire, fifo []simDelta
	notices    []simNotice
	// moving says which of the three has an event coming.
	moving       [3]bool
	lag          time.Duration
	stalledUntil time.Time
	// expired is set while the watch is doomed to end in 410 Gone.
	expired bool
}

type simDelta struct {
	obj metav1.Object
	// gone is a deletion, and inferred one that a relist found.
	gone, inferred bool
}

func (f *simFeed) current() bool { return !f.expired && len(f.wire)+len(f.fifo)+len(f.notices) == 0 }

func (f *simFeed) send(d simDelta) {
	f.wire = append(f.wire, d)
	f.move()
}

// move has each stage that holds something take its next step in due course.
func (f *simFeed) move() {
	s := f.leader.s
	stage := func(i int, wait, lag time.Duration, step func()) {
		f.moving[i] = true
		f.leader.after(wait+s.upTo(lag), func() {
			f.moving[i] = false
			step()
			f.move()
		})
	}
	if !f.moving[0] && (len(f.wire) > 0 || f.expired) {
		stage(0, max(f.stalledUntil.Sub(s.now), 0), f.lag, f.receive)
	}
	if !f.moving[1] && len(f.fifo) > 0 {
		stage(1, 0, f.lag/20, f.pop)
	}
	if !f.moving[2] && len(f.notices) > 0 {
		stage(2, 0, f.lag/10, f.notify)
	}
}

func (f *simFeed) receive() {
	switch s := f.leader.s; {
	case s.now.Before(f.stalledUntil):
	case !f.expired:
		f.fifo, f.wire = append(f.fifo, f.wire...), nil
	case len(f.fifo) == 0:
		if f.leader.begun {
			s.logf("the %s watch gets 410 Gone, and lists again", f.kind)
			s.count("relist")
		}
		f.expired, f.wire = false, nil
		f.relist()
	}
}

// relist queues the difference between the server and the indexer: by name, and then the deletions.
func (f *simFeed) relist() {
	byKey := func(a, b metav1.Object) int { return strings.Compare(simKey(a), simKey(b)) }
	listed, unlisted := f.list(), map[string]metav1.Object{}
	for _, obj := range f.List() {
		unlisted[simKey(obj.(metav1.Object))] = obj.(metav1.Object)
	}
	slices.SortFunc(listed, byKey)
	for _, obj := range listed {
		old := unlisted[simKey(obj)]
		delete(unlisted, simKey(obj))
		if old != nil && old.GetUID() != obj.GetUID() {
			f.fifo = append(f.fifo, simDelta{obj: old, gone: true, inferred: true})
		}
		if old == nil || old.GetResourceVersion() != obj.GetResourceVersion() {
			f.fifo = append(f.fifo, simDelta{obj: obj})
		}
	}
	var missing []metav1.Object
	for _, obj := range unlisted {
		missing = append(missing, obj)
	}
	slices.SortFunc(missing, byKey)
	for _, obj := range missing {
		f.fifo = append(f.fifo, simDelta{obj: obj, gone: true, inferred: true})
	}
}

// pop applies every delta of the oldest key, ahead of older deltas of other keys.
func (f *simFeed) pop() {
	if len(f.fifo) == 0 {
		return
	}
	first := f.fifo[0].obj
	f.fifo = slices.DeleteFunc(f.fifo, func(d simDelta) bool {
		same := d.obj.GetName() == first.GetName() && d.obj.GetNamespace() == first.GetNamespace()
		if same {
			f.apply(d)
		}
		return same
	})
}

func (f *simFeed) apply(d simDelta) {
	var obj any = cluster.Trim(d.obj.(runtime.Object))
	key := simKey(d.obj)
	if s := f.leader.s; s.tracing {
		s.logf("        cache: %s %s @%s gone=%t", f.kind, key, d.obj.GetResourceVersion(), d.gone)
	}
	notice := simNotice{obj: obj, gone: d.gone}
	notice.old, _, _ = f.Indexer.GetByKey(key)
	store := f.Update
	if d.gone {
		store = f.Delete
	}
	if err := store(obj); err != nil {
		panic(err)
	}
	if versions := f.history[key]; d.inferred {
		notice.obj = cache.DeletedFinalStateUnknown{Key: key, Obj: notice.old}
	} else {
		notice.version = versions[slices.IndexFunc(versions, func(v *simVersion) bool { return v.obj == d.obj && v.gone == d.gone })]
	}
	f.notices = append(f.notices, notice)
}

// simNotice is a call of the handler. It has no version if a relist inferred it.
type simNotice struct {
	old, obj any
	gone     bool
	version  *simVersion
}

func (f *simFeed) notify() {
	for n := 1 + f.leader.s.rand.IntN(len(f.notices)+1); n > 0 && len(f.notices) > 0; n-- {
		notice := f.notices[0]
		switch f.notices = f.notices[1:]; {
		case notice.gone:
			f.handler.OnDelete(notice.obj)
		case notice.old != nil:
			f.handler.OnUpdate(notice.old, notice.obj)
		default:
			f.handler.OnAdd(notice.obj, false)
		}
		if notice.version != nil {
			f.leader.noteHandled(notice.version)
		}
	}
}

// ByIndex lets the indexer change between two of the controller's reads, as it does under any lock of theirs.
func (f *simFeed) ByIndex(index, value string) ([]any, error) {
	f.slip()
	return f.Indexer.ByIndex(index, value)
}

// GetByKey is like ByIndex.
func (f *simFeed) GetByKey(key string) (any, bool, error) {
	f.slip()
	return f.Indexer.GetByKey(key)
}

func (f *simFeed) slip() {
	if len(f.fifo) > 0 && f.leader.s.chance(0.2) {
		f.pop()
		f.move()
	}
}

// catchUp lets through at once all that a watch has held back.
func (f *simFeed) catchUp() {
	f.leader.s.logf("the %s watch catches up", f.kind)
	for f.fifo, f.wire = append(f.fifo, f.wire...), nil; len(f.fifo) > 0; {
		f.pop()
	}
	f.notify()
	f.move()
}

// stallWatches holds up some of the leader's watches, perhaps for longer than
// expectations last, and perhaps until their resource version has expired.
func (s *simulation) stallWatches() {
	l := s.leader
	if l == nil {
		return
	}
	length := simPick(s, s.between(time.Second, 5*time.Second), s.between(simExpectationsTimeout, 4*simExpectationsTimeout))
	expires := s.chance(0.4)
	feeds := []*simFeed{simPick(s, s.pods.feed, s.pods.feed, s.claims.feed, s.claims.feed, s.jobs.feed, simPick(s, l.feeds...))}
	if s.chance(0.3) {
		feeds = slices.DeleteFunc(slices.Clone(l.feeds), func(*simFeed) bool { return s.chance(0.3) })
	}
	for _, f := range feeds {
		f.stall(length, expires)
	}
	s.count("stall")
}

func (f *simFeed) stall(length time.Duration, expires bool) {
	s := f.leader.s
	s.logf("FAULT: the %s watch stalls for %s", f.kind, length)
	f.stalledUntil, f.expired = simLater(f.stalledUntil, s.now.Add(length)), f.expired || expires
	f.move()
}
