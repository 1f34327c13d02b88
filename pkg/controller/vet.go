package controller

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// longestRefusalPause bounds how long a job takes to notice that whatever refused its pod has relented.
const longestRefusalPause = time.Minute

// vetPatience is how many dry runs in a row may get no answer before that counts as a refusal, as from a webhook that is down.
const vetPatience = 5

// vetting is what the API server has said of the pods of one revision.
type vetting struct {
	revision, class string

	// demand is the template's at first, and the admitted pod's once there is one.
	demand scheduler.Demand
	// admitted is set once a pod or a dry run has passed; usage is then that pod, slim.
	admitted bool
	usage    *corev1.Pod
	// viaScheduler is set if admission turned the pod into one that needs kube-scheduler.
	viaScheduler bool

	// refusal stands until retryAt, or until the namespace, whose labels set its pod security, changes.
	refusal          *obstacle
	refusals         int
	retryAt          time.Time
	namespaceVersion string
	// unanswered counts the dry runs in a row that met an error which may pass.
	unanswered int
}

func (m *memory) vettingFor(job *v1alpha1.GPUJob) *vetting {
	if class := worker.PriorityClassName(job); m.vetting.revision != m.spec.revision || m.vetting.class != class {
		m.vetting = vetting{revision: m.spec.revision, class: class, demand: worker.Demand(job)}
	}
	return &m.vetting
}

func (v *vetting) admit(job *v1alpha1.GPUJob, pod *corev1.Pod) {
	v.admitted, v.refusal, v.unanswered = true, nil, 0
	v.demand, v.usage = worker.DemandOf(job, pod), usageOf(pod)
}

func (c *controller) refuse(v *vetting, namespace string, err error) {
	v.refusals++
	v.refusal = &obstacle{reasonRefused, serversWords(err)}
	if overQuota(err) {
		v.refusal.reason = reasonQuota
	}
	v.retryAt = c.clock.Now().Add(doubling(time.Second, v.refusals, longestRefusalPause))
	v.namespaceVersion = c.namespaceVersion(namespace)
}

func (c *controller) namespaceVersion(name string) string {
	if namespace := orNil(c.cache.namespaces.Get(name)); namespace != nil {
		return namespace.ResourceVersion
	}
	return ""
}

// vet dry-runs the job's pod, unless a refusal is too fresh or its namespace too busy.
func (c *controller) vet(ctx context.Context, o *observation, v *vetting) {
	namespace := o.job.Namespace
	if (v.refusal == nil || v.namespaceVersion == c.namespaceVersion(namespace)) && o.wakeAt(v.retryAt) {
		return
	}
	// Claims that hold no GPU use quota too, unknown to the scheduler and to a pod's dry run.
	if v.refusal != nil && v.refusal.reason == reasonQuota && o.attempt == nil && gpuQuotaFull(c.cache.quotasIn(namespace), o.job) {
		v.refusals++
		v.retryAt = o.now.Add(doubling(time.Second, v.refusals, longestRefusalPause))
		o.wakeAt(v.retryAt)
		return
	}
	leave, ok := c.turnstile.enter(idOf(o.job), namespace, c.namespaceShare(), o.now)
	if !ok {
		return
	}
	defer leave()

	draft := worker.Draft(o.job)
	pod, err := c.api.createPod(ctx, draft, true)
	switch {
	case err == nil:
		v.admit(o.job, pod)
	case apierrors.IsAlreadyExists(err),
		// Quota is checked last, so the rest has passed. Whether it allows the job
		// is for quotaShortfall to say, which can count the job's own pods out.
		overQuota(err) && (o.attempt != nil || quotaShortfall(c.cache.quotasIn(namespace), usageOf(draft), o) != nil):
		v.admit(o.job, draft)
	case !refused(err) && v.refusal == nil && v.unanswered < vetPatience:
		// A refusal would cost the job its turn and its reservation.
		v.unanswered++
		v.retryAt = c.clock.Now().Add(doubling(50*time.Millisecond, v.unanswered, time.Second))
		o.wakeAt(v.retryAt)
	default:
		c.refuse(v, namespace, fmt.Errorf("the pod would be refused: %w", err))
		o.wakeAt(v.retryAt)
	}
}

// doubling returns first for n = 1, twice that for n = 2, and so on up to limit.
func doubling(first time.Duration, n int, limit time.Duration) time.Duration {
	return min(first<<min(max(n-1, 0), 20), limit)
}
