package scheduler

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/inventory"
)

// ScaleUp is workers for which an autoscaler should add counted nodes.
type ScaleUp struct {
	Job JobID
	// PodSet needs no Selector. Its NodeSelector says as much in a label that autoscalers know.
	PodSet PodSet
	// HasReservation is set if nodes are tainted for this job, and not only for others.
	HasReservation bool
}

// ScaleUps returns the first waiting jobs that lack only nodes, with at most maxGPUs between them.
// A job that is paused is left out, and still counts against its namespace's share.
func (s *Scheduler) ScaleUps(maxGPUs int, paused func(JobID) bool) (scaleUps []ScaleUp) {
	candidates := s.scaleUpCandidates(maxGPUs, paused)

	// Namespaces go by what they hold and ask for, and not by recent use, so that one whose jobs no node will ever suit cannot keep the cap to itself.
	gpusAhead, quotaAhead := map[*namespace]int{}, map[*namespace]charge{}
	for i, c := range candidates {
		ns := c.subQueue.ns
		candidates[i].key.Share.TeamGPUs += gpusAhead[ns]
		gpusAhead[ns] += c.gpus()
		quotaAhead[ns] = ns.noCharge()
	}
	slices.SortFunc(candidates, compareCandidates)

	for _, c := range candidates {
		j, ns := c.job, c.subQueue.ns
		if paused(j.key.id) || !j.hasCountedQuota(quotaAhead[ns]) {
			continue
		}
		if maxGPUs -= c.gpus(); maxGPUs < 0 {
			break // Smaller jobs do not pass it, or it might never ask.
		}
		quotaAhead[ns].add(j.needs[inventory.Counted], 1)
		scaleUps = append(scaleUps, ScaleUp{j.key.id, c.podSet, len(j.wait.ReservedNodes) > 0})
	}
	return scaleUps
}

type scaleUpCandidate struct {
	queueEntry
	podSet PodSet
}

func (c scaleUpCandidate) gpus() int { return c.podSet.Workers * c.podSet.GPUs }

func compareCandidates(a, b scaleUpCandidate) int { return a.Compare(b.queueEntry) }

// scaleUpCandidates are in queue order. They have as many of each sub-queue as the cap could take.
func (s *Scheduler) scaleUpCandidates(maxGPUs int, paused func(JobID) bool) (candidates []scaleUpCandidate) {
	for _, q := range s.subQueues {
		set, obstacle := s.podSetToScaleFor(q)
		if obstacle != "" || !q.first.spec.SureToStart {
			continue
		}
		left := maxGPUs
		for j := range q.jobs.Ascend {
			c := scaleUpCandidate{j.entry(), set}
			if c.key.Share.TeamGPUs = q.ns.gpus; c.gpus() > left || j.wait.Reason == "" {
				break // With no reason, no pass has looked for its room yet.
			}
			if candidates = append(candidates, c); !paused(j.key.id) {
				left -= c.gpus()
			}
		}
	}
	slices.SortFunc(candidates, compareCandidates)
	return candidates
}

// WhyNoScaleUp says why a job that waits for room will not ask for nodes when its turn comes, or is empty.
func (s *Scheduler) WhyNoScaleUp(id JobID, maxGPUs int) string {
	j := s.queuedJob(id)
	if j == nil || !j.waiting() {
		return ""
	}
	switch set, obstacle := s.podSetToScaleFor(j.subQueue); {
	case obstacle != "":
		return obstacle
	case set.Workers*set.GPUs > maxGPUs:
		return fmt.Sprintf("it needs more than the %d GPUs that may be asked for at once", maxGPUs)
	case !j.hasCountedQuota(j.subQueue.ns.noCharge()):
		return "its quota keeps it off counted nodes"
	}
	return ""
}

// podSetToScaleFor returns an obstacle if the jobs might not start on nodes that were added for pods like theirs.
func (s *Scheduler) podSetToScaleFor(q *subQueue) (set PodSet, obstacle string) {
	gpuSets := q.class.gpuSets()
	switch {
	case len(gpuSets) == 0:
		return set, "it has no GPUs"
	case len(gpuSets) > 1:
		return set, "several of its roles have GPUs"
	}
	j, class := q.first, gpuSets[0]
	switch set = class.PodSet; {
	case set.Selector.NVLink && set.GPUs > 1:
		return set, "nvlink needs nodes with the agent"
	case set.Within != "":
		return set, "they might not be in one " + set.Within
	case class.namesNodes():
		return set, "it names its nodes"
	case s.dependsOnOtherPods(j, class):
		return set, "it has rules between pods, or a volume that ties it to one node"
	}

	// A gang needs one model, so it too asks for nodes like one that is there.
	selects := len(set.Selector.Models) > 0 || set.Selector.MinMemory > 0
	if selects || set.Workers > 1 {
		if key, value := s.poolLabelFor(class); key != "" {
			set.NodeSelector = map[string]string{key: value}
			maps.Copy(set.NodeSelector, class.NodeSelector)
		} else if selects {
			return set, "no counted node shows which pool suits its gpuSelector; use a nodeSelector for the pool instead"
		}
	}

	// An edited job gets the room of its old workers.
	reused := 0
	for _, on := range j.nodes {
		if on.node.kind == inventory.Counted && class.mayUse(on.node) {
			reused += on.heldCount / set.GPUs
		}
	}
	if reused < set.Workers {
		set.Workers -= reused
	}
	return set, ""
}

// namesNodes reports whether the job asks for nodes by name, which no new node would have.
func (c *setClass) namesNodes() bool {
	selectors := c.VolumeNodes
	if c.Affinity != nil {
		selectors = append(slices.Clip(selectors), c.Affinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	byName := func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchFields) > 0 || slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == corev1.LabelHostname && r.Operator == corev1.NodeSelectorOpIn
		})
	}
	return c.NodeSelector[corev1.LabelHostname] != "" || slices.ContainsFunc(selectors, func(selector *corev1.NodeSelector) bool {
		return selector != nil && slices.ContainsFunc(selector.NodeSelectorTerms, byName)
	})
}

// dependsOnOtherPods reports whether the job has a rule that a pod in another namespace cannot stand in for.
func (s *Scheduler) dependsOnOtherPods(j *job, class *setClass) bool {
	if len(class.affinity)+len(class.antiAffinity)+len(class.spread)+len(class.Pod.UnboundVolumes) > 0 {
		return true
	}
	if len(class.OneNodeVolumes)+len(class.OnePodVolumes) == 0 {
		return false
	}
	return class.Workers > 1 || slices.ContainsFunc(s.constraintsOf(j).sets[class.index].neighbours, func(nb neighbour) bool { return nb.oneNodeVolume+nb.onePodVolume != "" })
}

// poolLabelFor returns the inventory.PoolLabel of the first counted node that would take a worker if it were empty.
func (s *Scheduler) poolLabelFor(class *setClass) (key, value string) {
	for n := range s.byName.Ascend {
		if n.kind == inventory.Counted && inventory.SharingStrategy(n.object) == "" && class.filter(n) == passesFilters && class.mostWorkersIn(n, n.roomWithNoPods()) > 0 {
			return inventory.PoolLabel(n.object)
		}
	}
	return "", ""
}

// hasCountedQuota reports whether the job could start on counted nodes, beside jobs ahead that need so much.
func (j *job) hasCountedQuota(ahead charge) bool {
	for i, left := range j.subQueue.ns.left(j) {
		if need := j.needs[inventory.Counted].at(i); need > 0 && need > left-ahead[i] {
			return false
		}
	}
	return true
}
