package scheduler

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
)

// These are kube-scheduler's filters InterPodAffinity, PodTopologySpread, NodePorts, VolumeBinding and
// VolumeRestrictions, for all workers of a job at once. A test holds them against the real one.

type topologyPair struct{ key, value string }

func (n *node) pair(key string) (topologyPair, bool) {
	value, labelled := n.object.Labels[key]
	return topologyPair{key, value}, labelled
}

// violation is why a node may not take one more worker. The zero value is none.
type violation struct {
	node *node
	// format is worded to follow the node's name, and takes subject.
	format, subject string
}

func (v violation) ok() bool      { return v.node == nil }
func (v violation) lacks() string { return fmt.Sprintf(v.format, v.subject) }

func (v violation) String() string {
	if v.ok() {
		return "the job's rules between pods allow no more"
	}
	return v.node.name + " " + v.lacks()
}

// ruleState is a set's constraints, with some of its neighbours present.
type ruleState struct {
	*constraints
	// avoided is by the job's own anti-affinity, and repelled by others'.
	avoided, repelled, attracted map[topologyPair]bool
	// keys are the topology keys in avoided and repelled, sorted.
	keys      []string
	hostPorts map[*node]string
	// oneNodeUsers are the neighbours that have a ReadWriteOnce volume of the job's.
	oneNodeUsers []neighbour
	onePodVolume string
	volumes      *volumeBinding
	spread       []spreadCounts
}

type spreadCounts struct {
	pods map[string]int
	// least is what the skew is measured from.
	least int
}

// rulesFor counts the neighbours that the search does not take as gone, those that a reservation expects, and the job's other sets.
func (s *Scheduler) rulesFor(q search) *ruleState {
	all := s.constraintsOf(q.job)
	if all == nil {
		return nil
	}
	c := all.sets[q.set.index]
	var present []neighbour
	for _, o := range q.placed {
		if o.set.index != q.set.index {
			present = append(present, neighbour{relation: s.relate(c, q.job.pods[o.set.index]), job: q.job, node: o.node, count: o.workers})
		}
	}
	for _, nb := range c.neighbours {
		stays := q.gone == nil || !q.gone(nb.job) || nb.granted && q.future == nil
		if !c.peers.attracts {
			// The job cannot start without such a pod. So it does not rely on one that is yet to come
			// or about to go, and a forecast takes the rest to stay.
			if nb.attracts = nb.attracts && !nb.granted && !nb.job.leaving(); nb.attracts && !stays && q.future != nil {
				nb.relation, stays = relation{attracts: true}, true
			}
		}
		if stays {
			present = append(present, nb)
		}
	}
	if q.reservations == honourReservations {
		present = append(present, s.reservedNeighbours(q.job, c)...)
	}
	return c.stateWith(present)
}

// checkPlacement judges all sets of a job together, and their spread last.
func (s *Scheduler) checkPlacement(q search, offers []offer) (ofSpread violation) {
	if s.constraintsOf(q.job) == nil {
		return violation{}
	}
	q.placed = offers
	for _, set := range q.job.class.sets {
		if v := s.rulesFor(q.forSet(set)).check(offersOf(set, offers)); v.ofSpread() {
			ofSpread = v
		} else if !v.ok() {
			return v
		}
	}
	return ofSpread
}

func (c *constraints) stateWith(neighbours []neighbour) *ruleState {
	st := &ruleState{
		constraints: c, avoided: map[topologyPair]bool{}, repelled: map[topologyPair]bool{}, attracted: map[topologyPair]bool{}, hostPorts: map[*node]string{},
	}
	for range c.class.spread {
		st.spread = append(st.spread, spreadCounts{pods: map[string]int{}})
	}
	for _, nb := range neighbours {
		st.addNeighbour(nb)
	}
	for i := range st.spread {
		st.spread[i].least = st.leastInAnyDomain(i, nil)
	}
	st.keys = slices.Compact(slices.Sorted(slices.Values(st.keys)))
	return st
}

func (st *ruleState) addNeighbour(nb neighbour) {
	n := nb.node
	mark(st.avoided, n, nb.avoids...)
	mark(st.repelled, n, nb.avoidedBy...)
	st.keys = append(append(st.keys, nb.avoids...), nb.avoidedBy...)
	for _, t := range st.class.affinity {
		if nb.attracts {
			mark(st.attracted, n, t.topologyKey)
		}
	}
	for _, i := range nb.spread {
		if spread := st.class.spread[i]; st.class.spreadsOver(n, spread) {
			st.spread[i].pods[n.object.Labels[spread.TopologyKey]] += nb.count
		}
	}
	if nb.hostPort != "" {
		st.hostPorts[n] = max(st.hostPorts[n], nb.hostPort)
	}
	if nb.oneNodeVolume != "" {
		st.oneNodeUsers = append(st.oneNodeUsers, nb)
	}
	st.onePodVolume = max(st.onePodVolume, nb.onePodVolume)
	for range nb.count {
		st.volumes, _ = st.volumes.bind(n, nb.unbound)
	}
}

func mark(pairs map[topologyPair]bool, n *node, keys ...string) {
	for _, key := range keys {
		if pair, labelled := n.pair(key); labelled {
			pairs[pair] = true
		}
	}
}

// leastInAnyDomain takes the job's own workers by domain, or nil.
func (st *ruleState) leastInAnyDomain(i int, workers map[string]int) int {
	domains := st.spreadDomains[i]
	if domains.Len() < int(ptr.Deref(st.class.spread[i].MinDomains, 1)) {
		return 0
	}
	least := math.MaxInt32
	for domain := range domains {
		least = min(least, st.spread[i].pods[domain]+workers[domain])
	}
	return least
}

// selfAffinityOnly reports whether the workers have only each other to be near, so that any one domain will do.
func (st *ruleState) selfAffinityOnly() bool { return st.peers.attracts && len(st.attracted) == 0 }

// sharedByPeers returns what the nodes of all workers must have in common with this one.
func (st *ruleState) sharedByPeers(n *node) string {
	var values []string
	if st.class.Workers > 1 && st.peers.oneNodeVolume != "" {
		values = append(values, n.name)
	}
	if st.class.Workers > 1 && st.selfAffinityOnly() {
		for _, t := range st.class.affinity {
			values = append(values, n.object.Labels[t.topologyKey])
		}
	}
	return strings.Join(values, ",")
}

// violationOn checks what does not depend on where the other workers go.
func (st *ruleState) violationOn(n *node) violation {
	for _, key := range st.keys {
		switch pair, labelled := n.pair(key); {
		case labelled && st.avoided[pair]:
			return violation{n, "is in a %s with a pod that the job's pod anti-affinity rules out", key}
		case labelled && st.repelled[pair]:
			return violation{n, "is in a %s with a pod whose anti-affinity rules the job out", key}
		}
	}
	for _, t := range st.class.affinity {
		switch pair, labelled := n.pair(t.topologyKey); {
		case !labelled:
			return violation{n, "lacks the label %s, which the job's pod affinity needs", t.topologyKey}
		case !st.attracted[pair] && !st.selfAffinityOnly():
			return violation{n, "is in a %s with no pod that the job's pod affinity asks for", t.topologyKey}
		}
	}
	if key := st.class.missingSpreadLabel(n); key != "" {
		return violation{n, "lacks the label %s, which the job's topology spread needs", key}
	}
	if port := st.hostPorts[n]; port != "" {
		return violation{n, "has a pod that uses host port %s", port}
	}
	if st.onePodVolume != "" {
		return violation{n, "cannot mount the ReadWriteOncePod volume %s, which another pod uses", st.onePodVolume}
	}
	for _, user := range st.oneNodeUsers {
		if user.node != n {
			return violation{n, "cannot mount the ReadWriteOnce volume %s, which is in use on another node", user.oneNodeVolume}
		}
	}
	return violation{}
}
