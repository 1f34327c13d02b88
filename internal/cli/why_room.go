package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/scheduler"
	"github.com/gpujob/gpujob/internal/worker"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type nodeLack struct {
	Name  string `json:"name"`
	Free  int    `json:"free"`
	Total int    `json:"total"`
	// Workers is how many of the job's workers would fit now.
	Workers int    `json:"workers"`
	Lacks   string `json:"lacks,omitempty"`
}

// obstacle is a job in the way. One that the user may not see has only Name and GPUs.
type obstacle struct {
	Name     string       `json:"name"`
	State    string       `json:"state,omitempty"`
	GPUs     int          `json:"gpus"`
	Nodes    string       `json:"nodes,omitempty"`
	Priority *int32       `json:"priority,omitempty"`
	EndsBy   *metav1.Time `json:"endsBy,omitempty"`
}

// waitReason is why the job, or its edit, has no room.
func waitReason(job *v1alpha1.GPUJob) string {
	if edit := pendingEdit(job); edit != nil {
		return edit.Reason
	}
	if job.Status.Phase == v1alpha1.PhaseQueued {
		return job.Status.Reason
	}
	return ""
}

// waitsForEver reports whether no job's end would make room for this one.
func waitsForEver(job *v1alpha1.GPUJob) bool {
	return slices.Contains([]string{scheduler.ReasonNoMatchingNode, scheduler.ReasonNodesUnavailable, scheduler.ReasonTooLarge}, waitReason(job))
}

// waitsForRoom reports whether the job is in the scheduler's queue, as opposed
// to waiting for another job, a retry or a template that can be admitted.
func waitsForRoom(job *v1alpha1.GPUJob) bool {
	return waitsForEver(job) || slices.Contains([]string{
		scheduler.ReasonInsufficientGPUs, scheduler.ReasonFragmented, scheduler.ReasonInsufficientResources,
		scheduler.ReasonReserved, scheduler.ReasonInQueue, scheduler.ReasonQuotaExceeded,
	}, waitReason(job))
}

// diagnose asks a scheduler of its own, filled with what the user may see.
func (s *session) diagnose(ctx context.Context, job *v1alpha1.GPUJob, r *whyReport) error {
	c, err := s.readCluster(ctx)
	if err != nil {
		return err
	}
	pods, err := s.livePods(ctx)
	allPods := err == nil
	if !allPods && !apierrors.IsForbidden(err) {
		return err
	}
	now := s.now()
	books := c.books(pods, now)
	quotas, err := s.kube.CoreV1().ResourceQuotas(job.Namespace).List(ctx, metav1.ListOptions{})
	if err == nil {
		if gpus, limited := inventory.Quota(pointers(quotas.Items)); limited {
			books.SetQuota(job.Namespace, gpus)
		}
	}
	if c.allJobs && waitReason(job) == scheduler.ReasonReserved {
		books.Pass(now) // which makes the reservation
	}
	asked := asWaiting(job)
	asked.Demand.VolumeNodes = s.volumeNodes(ctx, job)
	d := books.Diagnose(asked, now)

	for _, n := range d.Nodes {
		r.Nodes = append(r.Nodes, nodeLack{Name: n.Name, Free: n.Free, Total: n.Total, Workers: n.Workers, Lacks: n.Lacks})
	}
	r.InTheWay, r.Advice = c.obstacles(job, d), d.Advice
	if c.allJobs && !waitsForEver(job) {
		r.Ahead = &d.Ahead
	}
	if !allPods && (d.Fits || waitReason(job) == scheduler.ReasonInsufficientResources) {
		s.note("other namespaces' pods and waiting jobs are hidden from you, so a node may have less room than it shows")
	}
	return nil
}

// hiddenJob stands for whatever holds a node's GPUs that the user may not see.
func hiddenJob(node string) scheduler.JobID { return scheduler.JobID("on " + node) }

func (c *cluster) books(pods []*corev1.Pod, now time.Time) *scheduler.Scheduler {
	books, rivalPods := scheduler.New(), map[string]bool{}
	for _, pod := range pods {
		hold := scheduler.Hold{
			Namespace: pod.Namespace, Node: pod.Spec.NodeName,
			Requests: scheduler.RequestsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})),
		}
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Kind == v1alpha1.Kind {
			hold.Job = scheduler.JobID(owner.UID)
		}
		books.SetHold("pod "+string(pod.UID), hold)
		rivalPods[hold.Node] = rivalPods[hold.Node] || usesRivalGPU(pod)
	}
	for _, n := range c.nodes {
		closed := n.closed()
		if closed == "" && rivalPods[n.Name] {
			closed = "has a pod that holds " + inventory.RivalResource
		}
		books.SetNode(scheduler.Node{Object: n.Node, GPUs: n.devices, Closed: closed})
		for device, job := range n.taken {
			hold := scheduler.Hold{Job: hiddenJob(n.Name), Node: n.Name, GPUs: []string{device}}
			if job != nil {
				hold.Job, hold.Namespace = scheduler.JobID(job.UID), job.Namespace
			}
			books.SetHold(n.Name+" "+device, hold)
		}
	}
	for _, job := range c.jobs {
		id := scheduler.JobID(job.UID)
		if job.Status.GPUs > 0 {
			books.SetRun(scheduler.Run{
				ID: id, Namespace: job.Namespace, Name: job.Name, Priority: job.Status.Priority,
				Started: now.Add(-attemptTime(job, now)), Deadline: deadline(job), Stopping: job.Status.Stopping != nil,
			})
			if pods == nil { // the spec is then the best account of what its pods take
				requests := worker.Demand(job).Requests
				for _, w := range holders(job) {
					books.SetHold(fmt.Sprint(id, " ", w.Rank), scheduler.Hold{Job: id, Namespace: job.Namespace, Node: w.Node, Requests: requests})
				}
			}
		}
		if waitsForRoom(job) {
			books.Enqueue(asWaiting(job))
		}
	}
	return books
}

func asWaiting(job *v1alpha1.GPUJob) scheduler.Job {
	waiting := scheduler.Job{
		ID: scheduler.JobID(job.UID), Namespace: job.Namespace, Name: job.Name, Priority: job.Status.Priority,
		Created: job.CreationTimestamp.Time, Demand: worker.Demand(job),
	}
	if left, limited := worker.TimeLeft(job, &job.Status); limited {
		waiting.Limit = max(left, time.Second)
	}
	return waiting
}

// deadline is when the time limit ends a job that holds GPUs, or zero.
func deadline(job *v1alpha1.GPUJob) time.Time {
	if job.Status.AttemptStartTime == nil {
		return time.Time{}
	}
	return worker.Deadline(job, job.Status.AttemptStartTime.Time)
}

// volumeNodes returns where the job's bound volumes can be reached from.
func (s *session) volumeNodes(ctx context.Context, job *v1alpha1.GPUJob) (selectors []*corev1.NodeSelector) {
	for _, name := range worker.VolumeClaims(&job.Spec.Template.Spec) {
		claim, err := s.kube.CoreV1().PersistentVolumeClaims(job.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil || claim.Spec.VolumeName == "" {
			continue // the controller's message covers a claim that is missing
		}
		volume, err := s.kube.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if err != nil {
			s.note("the volume behind %s cannot be read, and may rule out more nodes than are shown", name)
		} else if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
			selectors = append(selectors, affinity.Required)
		}
	}
	return selectors
}

func (c *cluster) obstacles(job *v1alpha1.GPUJob, d scheduler.Diagnosis) (all []obstacle) {
	ids := map[scheduler.JobID]bool{d.ReservedFor: true}
	for _, id := range d.InTheWay {
		ids[id] = true
	}
	// Where no end can be foreseen, whoever holds a node that lacks room is in the way.
	if len(d.InTheWay) == 0 && !d.Fits && !waitsForEver(job) && waitReason(job) != scheduler.ReasonQuotaExceeded {
		for _, n := range d.Nodes {
			for _, id := range n.Holders {
				ids[id] = ids[id] || n.Workers == 0
			}
		}
	}
	overQuota := waitReason(job) == scheduler.ReasonQuotaExceeded
	for _, other := range c.jobs {
		sharesQuota := overQuota && other.Namespace == job.Namespace && other.Status.GPUs > 0
		if other.UID == job.UID || (!ids[scheduler.JobID(other.UID)] && !sharesQuota) {
			continue
		}
		o := obstacle{Name: c.holderName(other), State: state(other).Text, GPUs: int(heldGPUs(other)), Nodes: other.Status.Nodes, Priority: &other.Status.Priority}
		if scheduler.JobID(other.UID) == d.ReservedFor {
			o.State, o.GPUs, o.Nodes = "Ahead, with room reserved", int(wantedGPUs(other)), ""
		} else if end := deadline(other); !end.IsZero() {
			o.EndsBy = &metav1.Time{Time: end}
		}
		all = append(all, o)
	}
	for _, n := range c.nodes {
		if !ids[hiddenJob(n.Name)] {
			continue
		}
		o := obstacle{Name: c.holderName(nil), Nodes: n.Name}
		for _, holder := range n.taken {
			if holder == nil {
				o.GPUs++
			}
		}
		all = append(all, o)
	}
	return all
}
