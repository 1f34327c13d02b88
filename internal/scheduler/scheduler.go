// Package scheduler decides which waiting job gets which GPUs. It makes no API
// call and reads no clock, so the same calls in the same order give the same answers.
//
// The caller reports nodes, holds, runs and waiting jobs as they change, and runs
// a Pass when Dirty. A pass takes the jobs in queue order (queue_order.go) and
// looks for free room (placement.go), then for victims (preemption.go), and
// otherwise reserves nodes (reservation.go), around which later jobs may run
// (backfill.go). Last it tells the rest why they wait (wait_status.go).
//
// Room must also be within the namespace's quotas (quota.go), keep the rules between
// pods (pod_filters.go), and span as few domains of the network as it can (domains.go).
// Teams (team.go) have caps (quota_caps.go) and a guarantee, beyond which their jobs borrow (borrowing.go, guarantee_use.go) until they are
// reclaimed (reclaim.go). Fair share goes by recent_use.go.
// What differs on nodes that other pods use too is in other_pods.go, node_taints.go, lost_race.go, counted.go and quota_kinds.go.
// roles.go places a job of several pod sets, and cpu_sets.go has what differs for a set without GPUs.
// scale_up.go picks the jobs for which an autoscaler should add nodes.
package scheduler

import (
	"cmp"
	"maps"
	"slices"

	"github.com/google/btree"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/internal/topology"
)

const btreeDegree = 16

func newOrdered[T interface{ Compare(T) int }]() *btree.BTreeG[T] {
	return btree.NewG(btreeDegree, func(a, b T) bool { return a.Compare(b) < 0 })
}

// Scheduler is the state of the cluster and the queue. It is not safe for concurrent
// use. The caller must not change what it has passed in, or what is returned.
type Scheduler struct {
	nodes      map[string]*node
	holds      map[string]*jobOnNode
	jobs       map[jobKey]*job
	namespaces map[string]*namespace
	usages     map[string]*trackedUsage

	sharing Sharing
	// teams counts the namespaces that have a Team. changedGuarantees wait for updateBorrowers.
	teams             int
	changedGuarantees []*namespace
	useByTeam         map[string]*useTracker
	useByUser         map[Owner]*useTracker
	newTrackers       int
	// clock is the time of the latest Tick or pass.
	clock instant

	networkLabels topology.NetworkLabels
	domains       map[domainKey]*domain

	namespaceLabels map[string]labels.Set
	antiAffinity    antiAffinityTerms
	freeVolumes     map[string]freeVolume
	constraints     map[*job]*jobConstraints

	// allNodes has every node, byName those with GPUs, closed the closed ones of these, and byFree the open ones that have a free GPU.
	allNodes, byName, closed *btree.BTreeG[*node]
	byFree                   *btree.BTreeG[freeGPUs]
	forCPUSets               *btree.BTreeG[cpuRank]
	nodesOfKind              [inventory.NumKinds]int
	gpusOfModel              map[string]int
	// capacityVersion changes whenever the room on an empty cluster may have. nodesChangedAt is its value at a GPU node's last change.
	capacityVersion, nodesChangedAt uint64
	// cpuCapacityVersion is the same for the nodes without GPUs.
	cpuCapacityVersion uint64
	runsByPriority     map[int32]int
	// limitRaised are the running jobs that may go on past their BackfillEnd.
	limitRaised []*job
	// granted has the jobs with a grant, the oldest grant first.
	granted *btree.BTreeG[*job]
	// preemptors are those of them that have victims.
	preemptors map[*job]bool
	// toRecheck are those of them that a pass can change or move, as of recheckVersion of antiAffinity.
	toRecheck      *btree.BTreeG[*job]
	recheckVersion uint64

	subQueues     []*subQueue
	subQueueByKey map[subQueueKey]*subQueue
	// cpuSubQueues counts those that have a set without GPUs.
	cpuSubQueues int
	// ungrouped gives each job a sub-queue of its own. Tests use it to check that grouping changes no decision.
	ungrouped bool
	lastTurn  instant

	// requeued and restored are the jobs that have joined a sub-queue, or had a grant restored, since the last pass.
	requeued, restored []*job
	formerGrants       []formerGrant
	passedOver         []*job
	// changedInPause are the jobs that had a place in this pass, and left their sub-queue while it was paused.
	changedInPause []*job
	// detailed are the jobs that the last pass gave a detailed Wait.
	detailed []*job
	releases releaseTimes
	runtimes runtimeEstimates

	reservations []*reservation
	// reservingJobs counts their jobs, and reservingNamespaces are those that have a quotaReservation.
	reservingJobs       map[reservationKind]int
	reservingNamespaces []*namespace
	// reservedShared names the shared nodes among them, as of the end of the last pass.
	reservedShared []string

	// paused is set while a pass lets other calls in. freedInPass are the nodes that it leaves to the next.
	paused      bool
	freedInPass []*node

	toNotify []*job
	dirty    bool
	// now is the time of the latest pass.
	now instant
	// serial numbers jobs and grants in the order of their creation.
	serial uint64
}

// New takes the keys of the cluster's own network labels, if it has any, widest first.
func New(networkLabels ...string) *Scheduler {
	byName := func(a, b *node) bool { return a.name < b.name }
	byGrant := func(a, b *job) bool { return a.grant.serial < b.grant.serial }
	return &Scheduler{
		nodes:           map[string]*node{},
		holds:           map[string]*jobOnNode{},
		jobs:            map[jobKey]*job{},
		namespaces:      map[string]*namespace{},
		usages:          map[string]*trackedUsage{},
		sharing:         Sharing{DefaultUsageHalfLife, DefaultReclaimAfter},
		useByTeam:       map[string]*useTracker{},
		useByUser:       map[Owner]*useTracker{},
		clock:           already,
		gpusOfModel:     map[string]int{},
		runtimes:        runtimeEstimates{samples: map[sampleKey]*runtimeSamples{}},
		networkLabels:   networkLabels,
		domains:         map[domainKey]*domain{},
		namespaceLabels: map[string]labels.Set{},
		antiAffinity:    antiAffinityTerms{byKey: map[string]*termInUse{}, version: 1},
		freeVolumes:     map[string]freeVolume{},
		constraints:     map[*job]*jobConstraints{},
		granted:         btree.NewG(btreeDegree, byGrant),
		preemptors:      map[*job]bool{},
		toRecheck:       btree.NewG(btreeDegree, byGrant),
		reservingJobs:   map[reservationKind]int{},
		forCPUSets:      newOrdered[cpuRank](),
		allNodes:        btree.NewG(btreeDegree, byName),
		byName:          btree.NewG(btreeDegree, byName),
		closed:          btree.NewG(btreeDegree, byName),
		byFree:          btree.NewG(btreeDegree, freeGPUs.less),
		capacityVersion: 1,
		runsByPriority:  map[int32]int{},
		subQueueByKey:   map[subQueueKey]*subQueue{},
		releases:        newReleaseTimes(),
	}
}

// Dirty reports whether a Pass could change anything.
func (s *Scheduler) Dirty() bool { return s.dirty || len(s.toNotify) > 0 }

// Counts returns how many GPUs are free on open nodes, how many are held or
// granted, and how many are unhealthy. No GPU counts twice.
func (s *Scheduler) Counts() (free, held, unhealthy int) {
	for n := range s.byName.Ascend {
		held += (n.taken & n.usable).Len()
		unhealthy += (n.all &^ n.usable).Len()
		if n.open() {
			free += n.free.gpus.Len()
		}
	}
	return free, held, unhealthy
}

// GPUsByModel counts all GPUs, whether or not they are in service.
func (s *Scheduler) GPUsByModel() map[string]int { return maps.Clone(s.gpusOfModel) }

// InUse reports whether any GPU of the node is held or granted.
func (s *Scheduler) InUse(node string) bool {
	n := s.nodes[node]
	return n != nil && slices.ContainsFunc(n.jobs, func(on *jobOnNode) bool { return on.heldCount+on.grantedCount() > 0 })
}

func (s *Scheduler) Occupancy() map[string][]int {
	taken := map[string][]int{}
	for n := range s.byName.Ascend {
		for _, d := range n.devices(n.taken) {
			taken[n.name] = append(taken[n.name], d.Index)
		}
	}
	return taken
}

// requestPass does nothing while no job is enqueued and no node is tainted for one.
func (s *Scheduler) requestPass() {
	s.dirty = s.dirty || len(s.subQueues) > 0 || s.granted.Len() > 0 || len(s.reservedShared) > 0
}

func (s *Scheduler) notify(j *job) {
	if !j.notified {
		j.notified = true
		s.toNotify = append(s.toNotify, j)
	}
}

func (s *Scheduler) nextSerial() uint64 {
	s.serial++
	return s.serial
}

func compareSerials(a, b *job) int { return cmp.Compare(a.serial, b.serial) }
