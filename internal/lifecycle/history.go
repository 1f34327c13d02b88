package lifecycle

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/usage"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const (
	historyLength = 5
	// maxRaceTime bounds what a lost race is not charged for, since a user can hold a start back and then take its room.
	maxRaceTime = time.Minute
)

func LastEnded(status *v1alpha1.GPUJobStatus) *v1alpha1.AttemptRecord {
	if len(status.History) == 0 {
		return nil
	}
	return &status.History[len(status.History)-1]
}

// Ended returns how an attempt ended, or nil if it has not or is forgotten.
func Ended(status *v1alpha1.GPUJobStatus, attempt int32) *v1alpha1.AttemptRecord {
	if i := slices.IndexFunc(status.History, func(r v1alpha1.AttemptRecord) bool { return r.Attempt == attempt }); i >= 0 {
		return &status.History[i]
	}
	return nil
}

// RecordOf is Ended, or else why the attempt is stopping.
func RecordOf(status *v1alpha1.GPUJobStatus, attempt int32) *v1alpha1.AttemptRecord {
	if ended := Ended(status, attempt); ended != nil {
		return ended
	}
	if status.Stopping != nil && status.Stopping.Attempt == attempt {
		return status.Stopping
	}
	return nil
}

func NewlyEnded(before, after *v1alpha1.GPUJobStatus) *v1alpha1.AttemptRecord {
	if NextAttempt(before) == NextAttempt(after) {
		return nil
	}
	return LastEnded(after)
}

func (d *decision) recordAttempt() {
	a, s := d.Attempt, &d.Status
	if s.Revision != a.Revision || a.all((*worker).started) {
		s.CannotStartSeconds = 0
	}
	s.Attempt, s.Revision, s.Priority, s.RetryTime = a.Number, a.Revision, a.Priority, nil
	if s.AttemptStartTime, s.BackfillEndTime = timestamp(a.Started), nil; !a.BackfillEnd.IsZero() {
		s.BackfillEndTime = timestamp(a.BackfillEnd)
	}
	s.StartTime, s.Model = cmp.Or(s.StartTime, s.AttemptStartTime), a.Model
	s.Workers, s.GPUs, s.Roles, s.NodeKind = make([]v1alpha1.WorkerStatus, len(a.workers)), a.GPUs, a.Roles, ""
	if a.Kind.Shared() {
		s.NodeKind = a.Kind.Name()
	}
	for i, w := range a.workers {
		s.Workers[i] = w.WorkerStatus
		switch {
		case w.succeeded() && !w.unconfirmed():
			s.Workers[i].Phase = corev1.PodSucceeded
		case w.exitedItself() && !w.unconfirmed():
			s.Workers[i].Phase = corev1.PodFailed
		case w.started():
			s.Workers[i].Phase = corev1.PodRunning
		}
	}
}

// recordEndedWorkers stops counting the GPUs of workers whose pods have ended. Other jobs may have them by now.
func (d *decision) recordEndedWorkers() {
	s := &d.Status
	for i, w := range d.Attempt.workers {
		if w.ended() && w.EndTime == nil {
			s.Workers[i].EndTime = timestamp(w.endTime(d.Attempt.Started, d.Now))
		}
	}
	active := usage.ActiveWorkers(s)
	s.ActiveWorkers = int32(len(active))
	s.Nodes, s.Devices = columns(active)
}

// endTime is when the last container exited, if that is known, because the controller may
// have been down since. It is kept within bounds, because a node's clock may be off.
func (w *worker) endTime(earliest, now time.Time) time.Time {
	if w.Last == nil || !podset.AllContainersExited(w.Last) {
		return latest(earliest, now)
	}
	end := earliest
	for _, s := range w.Last.Status.ContainerStatuses {
		at := s.State.Terminated.FinishedAt.Time
		if at.IsZero() || at.After(now) {
			at = now
		}
		end = latest(end, at)
	}
	return end
}

var startFailures = []string{v1alpha1.ReasonGPUsTaken, v1alpha1.ReasonPodRejected, v1alpha1.ReasonCannotStart, v1alpha1.ReasonStartTimeout}

// closeAttempt moves an attempt whose pods have all ended into the history.
func (d *decision) closeAttempt(cause *v1alpha1.AttemptRecord) {
	s, end := &d.Status, d.Attempt.Started
	anyStarted := slices.ContainsFunc(d.Attempt.workers, (*worker).started)
	for i := range s.Workers {
		w := &s.Workers[i]
		if cause.Reason == v1alpha1.ReasonTimeLimit && w.Phase != corev1.PodSucceeded {
			// A node whose clock is behind must not leave the job time for another attempt.
			w.EndTime = timestamp(latest(w.EndTime.Time, cause.StopTime.Time))
		}
		if end = latest(end, w.EndTime.Time); w.Phase != corev1.PodSucceeded {
			w.Phase = corev1.PodFailed
		}
	}
	cause.EndTime, cause.Output = timestamp(end), cmp.Or(d.Attempt.terminationOutput(cause), cause.Output)
	held := end.Sub(d.Attempt.Started)
	lostRace := cause.Reason == v1alpha1.ReasonGPUsTaken && !anyStarted && held < maxRaceTime
	if !anyStarted && slices.Contains(startFailures, cause.Reason) {
		s.UnstartedAttempts++
	}
	var byModel v1alpha1.GPUCounts
	if cause.GPUs, cause.Model, byModel = usage.AttemptGPUs(s); byModel != nil {
		cause.GPUsByModel = &byModel
	}
	if !lostRace {
		cause.GPUSeconds = int64(usage.GPUSeconds(s, end)) - s.GPUSeconds
		s.HeldSeconds, s.GPUSeconds = int64(usage.HeldTime(s, end).Seconds()), int64(usage.GPUSeconds(s, end))
	}
	s.History = append(s.History[max(len(s.History)-historyLength+1, 0):], *cause)
	s.Stopping, s.AttemptStartTime, s.BackfillEndTime, s.GPUs, s.Nodes, s.Devices = nil, nil, nil, 0, "", ""
	s.Model, s.Borrowed, s.ReclaimableTime = "", false, nil
	if lostRace {
		return // Nothing ran, so it costs no time and no backoff.
	}

	if held >= shortAttempt || !Unplanned(cause.Reason) {
		s.ShortAttempts = 0
	}
	if Unplanned(cause.Reason) {
		s.ShortAttempts++
	}
	if spendsRetry(cause.Reason) {
		s.Failures, s.CannotStartSeconds = s.Failures+1, 0
	}
	if cause.Reason == v1alpha1.ReasonCannotStart {
		s.CannotStartSeconds += int64(cause.StopTime.Sub(d.Attempt.Started).Seconds())
	}
	if delay := backoffAfter(cause.Reason, int(s.ShortAttempts)); delay > 0 {
		s.RetryTime = timestamp(d.Now.Add(delay + time.Second - 1)) // This rounds up.
	}
}
