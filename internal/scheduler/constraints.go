package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// jobConstraints has those of each of a job's sets. Most jobs have none. Finding them reads every pod, so they are kept until one changes.
type jobConstraints struct{ sets []*constraints }

// constraints are the other jobs' pods that bear on where one set may go: by affinity, spread, host ports or volumes.
type constraints struct {
	class *setClass
	pods  podGroup
	// peers is how the set's workers bear on each other.
	peers      relation
	neighbours []neighbour
	// spreadDomains has the domains that count, for each of the class's spread constraints.
	spreadDomains []sets.Set[string]
}

// relation is how some pods bear on a job's workers.
type relation struct {
	// avoids has the topology keys of the job's anti-affinity that match them, and avoidedBy those of theirs that match the job.
	avoids, avoidedBy []string
	// attracts is set if they match all of the job's affinity.
	attracts bool
	// spread has the indices of the constraints that count them.
	spread []int
	// hostPort, oneNodeVolume and onePodVolume name something that both use.
	hostPort, oneNodeVolume, onePodVolume string
	// unbound are their volumes that may take a PersistentVolume which the job could use.
	unbound []UnboundVolume
}

func (r relation) matters() bool {
	return len(r.avoids)+len(r.avoidedBy)+len(r.spread)+len(r.unbound) > 0 || r.attracts || r.hostPort+r.oneNodeVolume+r.onePodVolume != ""
}

// neighbour is some pods of one owner on one node.
type neighbour struct {
	relation
	job   *job
	node  *node
	count int
	// granted is set for pods that a grant stands for.
	granted bool
}

type spreadConstraint struct {
	corev1.TopologySpreadConstraint
	selector labels.Selector
}

// constraintsOf returns nil if no pod can bear on the job.
func (s *Scheduler) constraintsOf(j *job) *jobConstraints {
	if !j.class.hasRules && s.repellersOf(j) == "" {
		return nil
	}
	if s.constraints[j] == nil {
		all := &jobConstraints{}
		for _, set := range j.class.sets {
			all.sets = append(all.sets, s.findConstraints(j, set))
		}
		s.constraints[j] = all
	}
	return s.constraints[j]
}

func (s *Scheduler) findConstraints(j *job, set *setClass) *constraints {
	c := &constraints{class: set, pods: j.pods[set.index], spreadDomains: make([]sets.Set[string], len(set.spread))}
	c.peers = s.relate(c, c.pods)
	for i := range c.spreadDomains {
		c.spreadDomains[i] = sets.New[string]()
	}
	for _, n := range s.nodes {
		if n.object != nil {
			s.addNeighboursOn(n, c, j)
		}
	}
	// The order decides who is taken to get which PersistentVolume.
	slices.SortFunc(c.neighbours, func(a, b neighbour) int {
		return cmp.Or(cmp.Compare(a.job.serial, b.job.serial), cmp.Compare(a.node.name, b.node.name))
	})
	return c
}

func (s *Scheduler) addNeighboursOn(n *node, c *constraints, j *job) {
	for i, spread := range c.class.spread {
		if c.class.spreadsOver(n, spread) {
			c.spreadDomains[i].Insert(n.object.Labels[spread.TopologyKey])
		}
	}
	for _, on := range n.jobs {
		if on.job == j {
			continue
		}
		for set, workers := range on.grantedSets() {
			if r := s.relate(c, on.job.pods[set.index]); r.matters() {
				c.neighbours = append(c.neighbours, neighbour{relation: r, job: on.job, node: n, count: workers, granted: true})
			}
		}
		for _, h := range on.holds {
			if h.pods.Pod == nil {
				continue
			}
			r := s.relate(c, h.pods)
			if on.hasGrant() {
				r.spread, r.unbound = nil, nil // The grant has been counted in their place.
			}
			if r.matters() {
				c.neighbours = append(c.neighbours, neighbour{relation: r, job: on.job, node: n, count: 1})
			}
		}
	}
}

// spreadsOver reports whether the node's domain, and the pods on it, count. As in kube-scheduler, nodes without GPUs do too.
func (c *setClass) spreadsOver(n *node, spread spreadConstraint) bool {
	return c.missingSpreadLabel(n) == "" &&
		(ptr.Deref(spread.NodeAffinityPolicy, "") == corev1.NodeInclusionPolicyIgnore || c.filter(n) > failsAffinity) &&
		(ptr.Deref(spread.NodeTaintsPolicy, "") != corev1.NodeInclusionPolicyHonor || c.blockingTaint(n) == nil)
}

func (c *setClass) missingSpreadLabel(n *node) string {
	for _, spread := range c.spread {
		if _, labelled := n.object.Labels[spread.TopologyKey]; !labelled {
			return spread.TopologyKey
		}
	}
	return ""
}

func (s *Scheduler) relate(c *constraints, other podGroup) (r relation) {
	class := c.class
	for _, t := range class.antiAffinity {
		if s.selects(t, other) {
			r.avoids = append(r.avoids, t.topologyKey)
		}
	}
	for _, t := range other.antiAffinity {
		if s.selects(t, c.pods) {
			r.avoidedBy = append(r.avoidedBy, t.topologyKey)
		}
	}
	r.attracts = len(class.affinity) > 0 && !slices.ContainsFunc(class.affinity, func(t *term) bool { return !s.selects(t, other) })
	r.hostPort = sharedHostPort(class.Pod.HostPorts, other.HostPorts)
	if len(class.Pod.UnboundVolumes) > 0 {
		r.unbound = other.UnboundVolumes
	}
	if other.namespace != c.pods.namespace {
		return r
	}
	for i, spread := range class.spread {
		if !other.Terminating && !spread.selector.Empty() && other.matches(spread.selector) {
			r.spread = append(r.spread, i)
		}
	}
	r.oneNodeVolume, r.onePodVolume = firstShared(class.OneNodeVolumes, other.VolumeClaims), firstShared(class.OnePodVolumes, other.VolumeClaims)
	return r
}

func sharedHostPort(ours, theirs []corev1.ContainerPort) string {
	anyAddress := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	for _, a := range ours {
		for _, b := range theirs {
			if a.HostPort == b.HostPort && a.Protocol == b.Protocol && (anyAddress(a) || anyAddress(b) || a.HostIP == b.HostIP) {
				return fmt.Sprintf("%d/%s", a.HostPort, a.Protocol)
			}
		}
	}
	return ""
}

func firstShared(ours, theirs []string) string {
	if i := slices.IndexFunc(ours, func(name string) bool { return slices.Contains(theirs, name) }); i >= 0 {
		return ours[i]
	}
	return ""
}

// podsChanged drops the constraints of the jobs on which these pods bear.
func (s *Scheduler) podsChanged(owner *job, groups ...podGroup) {
	for _, pods := range groups {
		if pods.Pod == nil {
			continue
		}
		for j, all := range s.constraints {
			if j != owner && slices.ContainsFunc(all.sets, func(c *constraints) bool { return s.relate(c, pods).matters() }) {
				delete(s.constraints, j)
				s.requestPass()
			}
		}
		if len(pods.antiAffinity) > 0 {
			s.requestPass() // A job that had no constraints may have them now.
		}
	}
}

// mayEaseRulesOfOthers reports whether a job's pods count for the spread or the affinity of one that waits.
func (s *Scheduler) mayEaseRulesOfOthers(j *job) bool {
	for _, q := range s.subQueues {
		if q.class.hasRules && slices.ContainsFunc(q.class.sets, func(set *setClass) bool { return s.countsFor(set, j.pods) }) {
			return true
		}
	}
	return false
}

func (s *Scheduler) countsFor(set *setClass, groups []podGroup) bool {
	return slices.ContainsFunc(groups, func(pods podGroup) bool {
		return slices.ContainsFunc(set.spread, func(c spreadConstraint) bool { return pods.matches(c.selector) }) ||
			slices.ContainsFunc(set.affinity, func(t *term) bool { return s.selects(t, pods) })
	})
}

func (s *Scheduler) forgetConstraints() {
	if len(s.constraints) > 0 {
		clear(s.constraints)
		s.requestPass()
	}
}

// neighbours yields those of each set in turn. It takes nil, as involves does.
func (all *jobConstraints) neighbours(yield func(*constraints, neighbour) bool) {
	if all == nil {
		return
	}
	for _, c := range all.sets {
		for _, nb := range c.neighbours {
			if !yield(c, nb) {
				return
			}
		}
	}
}

func (all *jobConstraints) involves(other *job) bool {
	for _, nb := range all.neighbours {
		if nb.job == other {
			return true
		}
	}
	return false
}

func (all *jobConstraints) hasAffinity() bool {
	return slices.ContainsFunc(all.sets, func(c *constraints) bool { return len(c.class.affinity) > 0 })
}
