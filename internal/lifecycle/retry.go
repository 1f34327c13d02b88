package lifecycle

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpujob/gpujob/internal/backoff"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// shortAttempt is how long an attempt must last to reset the backoff.
const shortAttempt = 10 * time.Minute

func spendsRetry(reason string) bool {
	return slices.Contains([]string{
		v1alpha1.ReasonWorkerFailed, v1alpha1.ReasonOOMKilled, v1alpha1.ReasonStorageLimit, v1alpha1.ReasonStartTimeout,
		v1alpha1.ReasonStalled, v1alpha1.ReasonFatalExitCode,
	}, reason)
}

// isCrash reports whether a dead GPU or node may yet turn out to be the cause.
func isCrash(reason string) bool {
	return reason == v1alpha1.ReasonWorkerFailed || reason == v1alpha1.ReasonFatalExitCode
}

func Unplanned(reason string) bool {
	return !slices.Contains([]string{
		v1alpha1.ReasonCompleted, v1alpha1.ReasonCancelled, v1alpha1.ReasonTimeLimit, v1alpha1.ReasonEdited, v1alpha1.ReasonSuspended,
	}, reason)
}

// RanToItsEnd reports whether the last attempt's length says how long such a job runs.
func RanToItsEnd(status *v1alpha1.GPUJobStatus) bool {
	last := LastEnded(status)
	return last != nil && (last.Reason == v1alpha1.ReasonCompleted || spendsRetry(last.Reason))
}

func refusedByNode(reason string) bool {
	return reason == v1alpha1.ReasonPodRejected || reason == v1alpha1.ReasonUnschedulable
}

// backoffAfter grows with the short attempts in a row. The first interruption costs none.
func backoffAfter(reason string, inARow int) time.Duration {
	switch {
	case spendsRetry(reason):
		return backoff.Delay(2*time.Second, inARow, 5*time.Minute)
	case reason == v1alpha1.ReasonCannotStart:
		return backoff.Delay(30*time.Second, inARow, 5*time.Minute)
	case inARow > 1 && reason == v1alpha1.ReasonRetryRequested:
		return backoff.Delay(2*time.Second, inARow-1, 5*time.Minute)
	case inARow > 1:
		return backoff.Delay(2*time.Second, inARow-1, time.Minute)
	}
	return 0
}

// backoffUntil is zero, or in the past, if the next attempt may start. An edit ends a backoff.
func (o *Observation) backoffUntil() time.Time {
	if status := &o.Job.Status; status.RetryTime != nil && status.Revision == o.Spec.Revision {
		return status.RetryTime.Time
	}
	return time.Time{}
}

func backingOff(status *v1alpha1.GPUJobStatus) Reason {
	message := "the next attempt starts at " + status.RetryTime.UTC().Format(time.RFC3339)
	if last := LastEnded(status); last != nil {
		if last.Reason == v1alpha1.ReasonRetryRequested {
			message += fmt.Sprintf(", because the job keeps asking for free retries: %d attempts in a row have ended within ten minutes", status.ShortAttempts)
		}
		message += "; " + describeEnd(last)
	}
	return Reason{ReasonBackoff, message}
}

func describeEnd(record *v1alpha1.AttemptRecord) string {
	return fmt.Sprintf("attempt %d ended: %s", record.Attempt, record.Message)
}

// finalCause says why a job will have no further attempt, or is nil. Only its message depends on the time.
func finalCause(job *v1alpha1.GPUJob, status *v1alpha1.GPUJobStatus, now time.Time) *v1alpha1.AttemptRecord {
	left, limited := podset.TimeLeft(job, status)
	switch last := LastEnded(status); {
	case last != nil && last.Reason == v1alpha1.ReasonCompleted:
		return last
	case job.Spec.Cancel:
		return cancelled(job, now)
	case last != nil && last.Reason == v1alpha1.ReasonFatalExitCode && status.AttemptStartTime == nil:
		return last
	case last != nil && spendsRetry(last.Reason) && status.Failures > job.Spec.BackoffLimit && status.AttemptStartTime == nil:
		return last
	case limited && left <= 0:
		return outOfTime(job)
	}
	return nil
}

func MayStart(job *v1alpha1.GPUJob) bool {
	return !podset.Deleting(job) && !job.Status.Phase.Finished() && !job.Spec.Suspend && finalCause(job, &job.Status, time.Time{}) == nil
}

// AvoidedNodes are the nodes that have refused a job's pods lately.
type AvoidedNodes struct {
	names []string
	until time.Time
}

// Record follows a status that has closed an attempt. The list is dropped whole,
// and later each time, so that a job with nowhere else to go tries again.
func (a *AvoidedNodes) Record(status *v1alpha1.GPUJobStatus, now time.Time) {
	last := LastEnded(status)
	if !refusedByNode(last.Reason) {
		return
	}
	if !a.until.After(now) {
		a.names = nil
	}
	inARow := int(status.ShortAttempts)
	a.names = append(slices.Clip(a.names), last.Node)
	a.until = now.Add(backoffAfter(last.Reason, inARow) + backoff.Delay(2*time.Second, inARow, 5*time.Minute))
}

func (a *AvoidedNodes) Names(timer *Timer) []string {
	if !timer.WaitsFor(a.until) {
		return nil
	}
	return a.names
}
