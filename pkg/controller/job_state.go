package controller

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpujob/gpujob/internal/launch"
	"github.com/gpujob/gpujob/internal/lifecycle"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/scheduler"
)

// jobState is what the controller remembers of an unfinished job between syncs.
// Losing it costs at most a repeated request or a restarted attempt, never a GPU given twice.
type jobState struct {
	// These three are shared with handlers and other keys, and guard themselves.
	pods         podTracker
	expectations expectations
	dryRun       dryRunSlot

	// The rest belongs to the job's sync.
	spec      lifecycle.Spec
	admission lifecycle.Admission
	avoided   lifecycle.AvoidedNodes
	status    statusState
	panics    panicBackoff
	// reported is set once the scheduler has been told what an earlier leader stored of the job.
	reported bool

	// launch is the attempt that is being made, until its pods are bound.
	launch *launch.Launch
	// launched describes the attempt from then until the status does.
	launched *lifecycle.Attempt
	// allocated has its claims, until the cache shows its pods and the grant can be given up.
	allocated      []*resourcev1.ResourceClaim
	bindErrors     map[types.UID]string
	prepareRetries launch.PrepareRetries
	leftoversSince time.Time
}

func (s *jobState) remembered(cycle []string) lifecycle.Remembered {
	r := lifecycle.Remembered{
		Spec: s.spec, Launched: s.launched, PodHistory: s.pods.history, BindErrors: s.bindErrors, Cycle: cycle, LeftoversSince: s.leftoversSince,
	}
	if s.launch != nil {
		r.Launching = &lifecycle.Reason{}
		if err := s.launch.LastError(); err != nil {
			r.Launching = &lifecycle.Reason{Name: lifecycle.ReasonRetrying, Message: err.Error()}
		}
	}
	return r
}

// update drops what an observation has made out of date.
func (s *jobState) update(o *lifecycle.Observation) {
	s.pods.keepOnly(func(name string) bool {
		number, _, ok := podset.ParseName(o.Job, name)
		return ok && number >= o.Number
	})
	if o.Attempt == nil || o.Job.Status.AttemptStartTime != nil {
		s.launched = nil
	}
	if o.Attempt == nil {
		s.bindErrors = nil
	}
	if !o.HasLeftovers() {
		s.leftoversSince = time.Time{}
	} else if s.leftoversSince.IsZero() {
		s.leftoversSince = o.Now
	}
	if s.launch == nil {
		s.admission.Update(o)
	}
}

// observePod is called by the pod handler, with every version in order.
func (s *jobState) observePod(pod *corev1.Pod, deleted bool) {
	s.pods.observe(pod, deleted)
	if deleted {
		s.expectations.observeDeletion(pod.UID)
	}
}

type jobStates struct {
	mu   sync.Mutex
	byID map[scheduler.JobID]*jobState
}

// get makes the state if there is none. A handler that calls it must then queue
// the job, so that the state of a job that is gone is forgotten again.
func (s *jobStates) get(id scheduler.JobID) *jobState {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[scheduler.JobID]*jobState{}
	}
	if s.byID[id] == nil {
		s.byID[id] = &jobState{}
	}
	return s.byID[id]
}

// find returns nil if there is no state.
func (s *jobStates) find(id scheduler.JobID) *jobState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byID[id]
}

func (s *jobStates) forget(id scheduler.JobID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byID, id)
}
