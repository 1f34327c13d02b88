package cli

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/apiclient"
	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

const statusPollInterval = 50 * time.Millisecond

// firstStatusTimeout is how long run waits for the controller to write a job's status.
const firstStatusTimeout = 1500 * time.Millisecond

// preemptionWait is how much longer it waits for a job that lacks room. Whether that may evict others is known only after a dry run of its pod.
const preemptionWait = 400 * time.Millisecond

// printStartEstimate says when the first job should start, or warns that it cannot. It never fails, since the job has been submitted.
func (sub *submission) printStartEstimate(ctx context.Context, job *v1alpha1.GPUJob) {
	sub.noteCaps(ctx, job)
	for _, warning := range podset.Warnings(job) {
		sub.note("%s", warning)
	}
	sub.noteLauncher(job)
	sub.noteStallWithoutRetries(job)
	warned := sub.warnOfMissingSecrets(ctx, job)
	if ttl := job.Spec.TTLSecondsAfterFinished; ttl != nil && len(sub.jobs) > 1 {
		sub.note("each job is deleted %s after its own end, and its outcome is then unknown; submit any job with --after %s before that", display.Duration(seconds(*ttl)), sub.name)
	}
	var refusal error
	// The job's first status may come before admission has refused its pod, so ask with a dry run.
	// A job with a PriorityClass goes by its status, which tells a missing class from other causes.
	if sub.dryRun == "server" || podset.PriorityClassName(job) == "" {
		refusal = sub.dryRunPods(ctx, job)
	}
	var estimate view.StartEstimate
	switch {
	case sub.dryRun == "server":
		estimate = sub.predict(ctx, job, refusal)
	case refusal != nil:
		estimate = view.EstimateStart(view.Refused(job, refusal), sub.now())
	default:
		if answered := sub.firstStatus(ctx, job); answered != nil {
			estimate = view.EstimateStart(answered, sub.now())
		}
	}
	switch {
	case ctx.Err() != nil || estimate.Text == "":
	case estimate.Never:
		sub.printErr("warning: %s %s", job.Name, estimate.Text)
		for _, advice := range estimate.Advice {
			sub.printErr("%s", advice)
		}
	case !warned && !sub.attaches(): // An attached job's progress is about to be shown.
		sub.printErr("%s %s", job.Name, estimate.Text)
	}
}

// noteStallWithoutRetries is silent after --retries 0, which says that this is meant.
func (sub *submission) noteStallWithoutRetries(job *v1alpha1.GPUJob) {
	if job.Spec.StallTimeoutSeconds != nil && job.Spec.BackoffLimit == 0 && !sub.given("retries") {
		sub.note("a stall fails the job and does not restart it, since it has no retries; for a restart, add --retries N")
	}
}

// firstStatus returns the job as the controller has answered it, or else as it was. It is nil if it cannot be read.
func (s *session) firstStatus(ctx context.Context, job *v1alpha1.GPUJob) *v1alpha1.GPUJob {
	var answeredAt time.Time
	_ = wait.PollUntilContextTimeout(ctx, statusPollInterval, firstStatusTimeout, true, func(ctx context.Context) (bool, error) {
		live, err := s.jobs(job.Namespace).Get(ctx, job.Name, metav1.GetOptions{})
		if err != nil {
			if ctx.Err() == nil {
				job = nil // It has expired already, or the user may only create jobs.
			}
			return false, err
		}
		if job = live; job.Status.Phase == "" {
			// The status of a start is written late, in case the next one replaces it.
			if pods, err := s.attemptPods(ctx, job, 1, workerSelector{rank: new(int32)}); err == nil && len(pods) > 0 {
				job.Status.Phase = v1alpha1.PhaseStarting
			}
		}
		if job.Status.Phase != "" && answeredAt.IsZero() {
			answeredAt = time.Now()
		}
		return job.Status.Phase != "" && (!view.WaitsForOthers(job) || time.Since(answeredAt) > preemptionWait), nil
	})
	return job
}

// dryRunPods returns what admission has against a pod of any role. It is nil if the user may not ask.
func (s *session) dryRunPods(ctx context.Context, job *v1alpha1.GPUJob) error {
	for _, pod := range podset.Drafts(job) {
		pod.OwnerReferences = nil // A user may not block the job's deletion.
		_, err := s.kube.CoreV1().Pods(job.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if apiclient.IsRefused(err) && !apiclient.IsOverQuota(err) && !strings.Contains(err.Error(), ` cannot create resource "pods"`) {
			return err
		}
	}
	return nil
}

// predict works out what the controller would say, from what the user may read.
func (s *session) predict(ctx context.Context, job *v1alpha1.GPUJob, refusal error) view.StartEstimate {
	in := view.WhyInput{Job: job}
	if err := s.readQueue(ctx, &in); err != nil {
		s.note("when it would start is not known: %v", err)
		return view.StartEstimate{}
	}
	if in.Cluster == nil {
		s.note("%s", noInventory("whether it fits, and when it would start, is not known"))
		s.readVolumeClaims(ctx, in.NamespaceJobs, job.Namespace)
	} else if !in.Cluster.AllJobs {
		s.note("other namespaces' jobs are hidden from you, so it may start later than this says")
	}
	return view.Predict(in, refusal, s.now())
}

// warnOfMissingSecrets does what the controller cannot, since it may read no Secret.
func (s *session) warnOfMissingSecrets(ctx context.Context, job *v1alpha1.GPUJob) (warned bool) {
	var names []string
	for _, template := range templatesOf(job) {
		names = append(names, requiredSecrets(&template.Spec)...)
	}
	for _, name := range unique(names) {
		if _, err := s.secretMetadata().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			s.printErr("warning: there is no Secret %s in the namespace %s, and no container starts until there is", name, s.namespace)
			warned = true
		}
	}
	return warned
}

func requiredSecrets(pod *corev1.PodSpec) (names []string) {
	for _, from := range podset.GPUContainer(pod).EnvFrom {
		if ref := from.SecretRef; ref != nil && !ptr.Deref(ref.Optional, false) {
			names = append(names, ref.Name)
		}
	}
	for _, v := range pod.Volumes {
		if v.Secret != nil && !ptr.Deref(v.Secret.Optional, false) {
			names = append(names, v.Secret.SecretName)
		}
	}
	return names
}
