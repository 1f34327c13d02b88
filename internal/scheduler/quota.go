package scheduler

type namespace struct {
	name string
	// used counts held and granted GPUs, and waiting those that its waiting jobs ask for.
	used, waiting int
	quota         int
	hasQuota      bool
}

func (s *Scheduler) SetQuota(namespace string, gpus int, limited bool) {
	ns := s.namespace(namespace)
	s.dirty = s.dirty || ns.waiting > 0 && (ns.quota != gpus || ns.hasQuota != limited)
	ns.quota, ns.hasQuota = gpus, limited
	s.removeIfUnused(ns)
}

func (s *Scheduler) namespace(name string) *namespace {
	if s.namespaces[name] == nil {
		s.namespaces[name] = &namespace{name: name}
	}
	return s.namespaces[name]
}

func (s *Scheduler) removeIfUnused(ns *namespace) {
	if ns.used == 0 && ns.waiting == 0 && !ns.hasQuota {
		delete(s.namespaces, ns.name)
	}
}

// charge counts the greater of what a job holds and was granted. The two are
// one attempt, or two that never run at once.
func (s *Scheduler) charge(j *job) {
	gpus := j.heldGPUs
	if j.granted() {
		gpus = max(gpus, j.class.totalGPUs())
	}
	old, before := j.chargedTo, j.charged
	j.chargedTo, j.charged = nil, gpus
	if gpus > 0 {
		j.chargedTo = s.namespace(j.namespace)
		j.chargedTo.used += gpus
	}
	if old != nil {
		old.used -= before
		s.dirty = s.dirty || gpus < before && old.hasQuota && old.waiting > 0
		s.removeIfUnused(old)
	}
}

// allows reports whether the namespace may take more GPUs. A job that does not
// grow passes even a quota that was lowered under it.
func (ns *namespace) allows(more int) bool {
	return !ns.hasQuota || more <= 0 || ns.used+more <= ns.quota
}
