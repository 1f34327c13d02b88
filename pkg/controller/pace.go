package controller

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Writes are what limits the API server, so a status that nothing depends on
// waits a little, in the hope of being replaced by a better one.
const (
	// passingPause is for Starting, and other states that mostly pass at once.
	passingPause = time.Second
	// longestProgressPause bounds the pause between writes that change only details, which doubles.
	longestProgressPause = 30 * time.Second
	// backlogPause is how long good news may wait while other jobs of the namespace wait to have their pods made.
	backlogPause = 20 * time.Second
)

// pace is when a job's status is next written.
type pace struct {
	// differs is since when the status has wanted writing.
	differs time.Time
	// details counts the writes in a row that changed neither phase nor reason.
	details int
	// ticket is the job's place among the explanations, if it has asked for one.
	ticket *ticket
}

func (p *pace) reset() {
	if p.ticket != nil {
		p.ticket.void.Store(true)
	}
	*p = pace{}
}

func (p *pace) nothingToSay() {
	if p.differs = (time.Time{}); p.ticket != nil && p.ticket.granted.Load() {
		p.ticket = nil
	}
}

func (p *pace) said(before, after *v1alpha1.GPUJobStatus) {
	details := 0
	if before.Phase == after.Phase && before.Reason == after.Reason {
		details = p.details + 1
	}
	p.reset()
	p.details = details
}

// due reports whether to write the changed status now, and otherwise when to look again.
func (c *controller) due(o *observation, p *plan, m *memory) bool {
	before, after := &o.job.Status, &p.status
	if m.pace.differs.IsZero() {
		m.pace.differs = o.now
	}
	waited := func(pause time.Duration) bool { return !o.wakeAt(m.pace.differs.Add(pause)) }

	switch news := before.Phase != after.Phase || before.Reason != after.Reason; {
	case binding(before, after):
		return true
	case !news:
		return waited(doubling(passingPause, m.pace.details+1, longestProgressPause)) && (after.Phase != v1alpha1.PhaseQueued || c.turnToExplain(o, m))
	case slices.Contains([]string{reasonCreating, reasonStarting, reasonRetrying, reasonCleaningUp, v1alpha1.ReasonCompleted}, after.Reason) && !waited(passingPause):
		return false
	case after.Phase == v1alpha1.PhaseQueued:
		return c.turnToExplain(o, m)
	case slices.Contains([]string{"", reasonCreating, reasonStarting}, after.Reason) && c.turnstile.backlog(o.job.Namespace, o.now) && !waited(backlogPause):
		c.holdNews(idOf(o.job), o.job.Namespace)
		return false
	}
	return true
}

// binding reports whether the next step, the next leader or a user's edit depends on the change.
func binding(before, after *v1alpha1.GPUJobStatus) bool {
	return after.Phase.Finished() || ended(before, after) != nil ||
		before.Attempt != after.Attempt && after.AttemptStartTime == nil ||
		before.ObservedGeneration != after.ObservedGeneration && after.ObservedGeneration > 1 ||
		!equality.Semantic.DeepEqual(before.Stopping, after.Stopping) ||
		after.Promised != nil && !equality.Semantic.DeepEqual(before.Promised, after.Promised)
}
