package scheduler

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// term is a required term of pod affinity or anti-affinity, parsed.
type term struct {
	// key is the same for equal terms.
	key         string
	topologyKey string
	selector    labels.Selector
	// A pod's namespace must be in namespaces, or match namespaceSelector.
	namespaces        []string
	namespaceSelector labels.Selector
}

func parseTerms(namespace string, terms []corev1.PodAffinityTerm) (parsed []*term) {
	for _, t := range terms {
		if len(t.Namespaces) == 0 && t.NamespaceSelector == nil {
			t.Namespaces = []string{namespace}
		}
		key, _ := json.Marshal(t) // It has only strings.
		parsed = append(parsed, &term{string(key), t.TopologyKey, parseSelector(t.LabelSelector), t.Namespaces, parseSelector(t.NamespaceSelector)})
	}
	return parsed
}

// parseSelector has a malformed selector match nothing. The API server will refuse its pod.
func parseSelector(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// podGroup is one pod, or the workers that one set of a job is to have.
type podGroup struct {
	*Pod
	namespace    string
	antiAffinity []*term
	// workers is 0 for a pod that exists.
	firstRank, workers int
}

// matches reports whether any pod of the group does. Workers differ only in the label of their rank.
func (g podGroup) matches(selector labels.Selector) bool {
	if selector.Matches(labels.Set(g.Labels)) {
		return true
	}
	requirements, _ := selector.Requirements()
	if g.workers < 2 || !slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() == v1alpha1.LabelRank }) {
		return false
	}
	ofRank := labels.Merge(g.Labels, nil)
	for rank := g.firstRank + 1; rank < g.firstRank+g.workers; rank++ {
		if ofRank[v1alpha1.LabelRank] = strconv.Itoa(rank); selector.Matches(ofRank) {
			return true
		}
	}
	return false
}

func (s *Scheduler) selects(t *term, g podGroup) bool {
	return (slices.Contains(t.namespaces, g.namespace) || t.namespaceSelector.Matches(s.namespaceLabels[g.namespace])) && g.matches(t.selector)
}

// SetNamespace gives the labels that a namespaceSelector reads, or nil for a namespace that is gone.
func (s *Scheduler) SetNamespace(name string, set map[string]string) {
	if maps.Equal(s.namespaceLabels[name], set) {
		return
	}
	if s.namespaceLabels[name] = set; set == nil {
		delete(s.namespaceLabels, name)
	}
	s.antiAffinity.version++
	s.forgetConstraints()
}

// antiAffinityTerms are those of all pods that exist or are planned. They
// can keep any job off a node, so a job's labels matter only if one of them matches.
type antiAffinityTerms struct {
	byKey map[string]*termInUse
	// version changes whenever what they match may have.
	version uint64
}

type termInUse struct {
	*term
	uses int
}

func (a *antiAffinityTerms) add(terms []*term) {
	for _, t := range terms {
		if a.byKey[t.key] == nil {
			a.byKey[t.key] = &termInUse{term: t}
			a.version++
		}
		a.byKey[t.key].uses++
	}
}

func (a *antiAffinityTerms) remove(terms []*term) {
	for _, t := range terms {
		if a.byKey[t.key].uses--; a.byKey[t.key].uses == 0 {
			delete(a.byKey, t.key)
			a.version++
		}
	}
}

// announceTerms counts the job's anti-affinity from its first grant or reservation until it leaves the queue or changes.
func (s *Scheduler) announceTerms(j *job) {
	if j.announced == nil {
		for _, set := range j.class.sets {
			j.announced = append(j.announced, set.antiAffinity...)
		}
		s.antiAffinity.add(j.announced)
	}
}

func (s *Scheduler) withdrawTerms(j *job) {
	s.antiAffinity.remove(j.announced)
	j.announced = nil
}

// repellersOf names the terms that match the job's workers, other than its own.
func (s *Scheduler) repellersOf(j *job) string {
	if j.repellersVersion == s.antiAffinity.version {
		return j.repellers
	}
	var keys []string
	for key, t := range s.antiAffinity.byKey {
		for i, pods := range j.pods {
			if s.selects(t.term, pods) && !slices.ContainsFunc(pods.antiAffinity, func(own *term) bool { return own.key == key }) {
				keys = append(keys, key+strconv.Itoa(i))
			}
		}
	}
	slices.Sort(keys)
	j.repellers, j.repellersVersion = strings.Join(keys, ""), s.antiAffinity.version
	return j.repellers
}

func podsOf(in Job, class *requestClass) []podGroup {
	pods := make([]podGroup, len(class.sets))
	for i, set := range class.sets {
		pods[i] = podGroup{&in.Demand[i].Pod, in.Namespace, set.antiAffinity, set.firstRank, set.Workers}
	}
	return pods
}
