package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/gpu"
)

const (
	namedNodes  = 3
	namedModels = 6
	namedTerms  = 4
)

// String says what the class needs: "8 H100 on one node", "4 workers of 8 GPUs".
func (c *requestClass) String() string {
	var parts []string
	for _, set := range c.sets {
		parts = append(parts, set.String()+" for "+set.Role)
	}
	all := strings.Join(parts, ", ")
	switch {
	case len(c.sets) == 1 && c.within == "":
		return c.sets[0].String()
	case len(c.sets) == 1:
		return c.sets[0].String() + " in one " + c.within
	case c.within != "":
		return all + ", with all GPUs in one " + c.within
	}
	return all
}

func (c *setClass) String() string {
	each := display.Count(c.GPUs, "GPU")
	if models := c.Selector.Models; len(models) > 0 && len(models) <= namedTerms {
		each = fmt.Sprintf("%d %s", c.GPUs, strings.Join(models, " or "))
	}
	if c.Selector.NVLink && c.GPUs > 1 {
		each += " joined by NVLink"
	}
	switch {
	case c.GPUs == 0:
		return display.Count(c.Workers, "worker") + " without GPUs"
	case c.Workers > 1:
		return fmt.Sprintf("%d workers of %s", c.Workers, each)
	case c.GPUs > 1:
		return each + " on one node"
	}
	return each
}

// about says which set a cause is about, if the job has several.
func (c *setClass) about(cause string) string {
	if c.Role == "" {
		return cause
	}
	return "for " + c.Role + ", " + cause
}

func (c *requestClass) needs(cause string) string { return "needs " + c.String() + "; " + cause }

// String names the limit: "quota of 10Gi (memory)".
func (l QuotaLimit) String() string {
	return fmt.Sprintf("quota of %s (%s)", l.quantity(l.Hard), l.Quota)
}

// whose is a possessive: "the namespace's".
func (l QuotaLimit) whose() string {
	if l.isUserCap() {
		return "its user's"
	}
	return "the namespace's"
}

func (l QuotaLimit) quantity(value int64) string { return amount{l.Key, value}.quantity() }

// describe says how much that is of what: "8 GPUs", "10Gi of requests.memory".
func (l QuotaLimit) describe(value int64) string {
	if inventory.IsGPUQuotaKey(l.Key) || l.Key == capKey {
		return display.Count(value, "GPU")
	}
	return l.quantity(value) + " of " + string(l.Key)
}

// whyNot says why the job may not use the node, worded to follow the node's name.
func (c *setClass) whyNot(n *node) string {
	switch result := c.filter(n); {
	case result <= failsGPUSelector:
		return "does not match " + c.describeFilter(result)
	case !c.isOpen(n):
		return c.whyClosed(n)
	case result == failsTaint:
		return fmt.Sprintf("has the taint %s, which the job does not tolerate", c.blockingTaint(n).ToString())
	case result == failsQuota:
		return "is closed to it by the namespace's quota on " + string(n.kind.QuotaKey())
	}
	return "refused the job's pod a short while ago"
}

func (c *setClass) describeFilter(failed filterResult) string {
	var parts []string
	switch failed {
	case failsNodeSelector:
		for _, key := range slices.Sorted(maps.Keys(c.NodeSelector)) {
			parts = append(parts, key+"="+c.NodeSelector[key])
		}
		return "its nodeSelector (" + list(parts, namedTerms) + ")"
	case failsAffinity:
		return "its node affinity (" + describeSelectors(c.Affinity.RequiredDuringSchedulingIgnoredDuringExecution) + ")"
	case failsVolume:
		return "the node affinity of its volumes (" + describeSelectors(c.VolumeNodes...) + ")"
	}
	if len(c.Selector.Models) > 0 {
		parts = append(parts, "models "+list(c.Selector.Models, namedModels))
	}
	if c.Selector.MinMemory > 0 {
		parts = append(parts, "minMemory "+amount{corev1.ResourceMemory, c.Selector.MinMemory}.quantity())
	}
	return "its gpuSelector (" + strings.Join(parts, "; ") + ")"
}

// describeClosedNodes names up to limit closed nodes that would otherwise suit the class.
// With a limit of 0 it names the first, and does not say whether there are more.
func (s *Scheduler) describeClosedNodes(class *setClass, limit int) string {
	var named []string
	nodes := s.closed
	if class.GPUs == 0 {
		nodes = s.allNodes
	}
	for n := range nodes.Ascend {
		if class.isOpen(n) || class.filter(n) <= failsGPUSelector {
			continue
		}
		if len(named) == max(limit, 1) {
			if limit > 0 {
				named = append(named, "more nodes are closed")
			}
			break
		}
		named = append(named, n.name+" "+class.whyClosed(n))
	}
	return strings.Join(named, ", ")
}

func describeShortfall(n *node, free, want resourceVector) string {
	wanted, has := free.firstShortfall(want)
	return fmt.Sprintf("needs %s on %s, which has %s free", wanted, n.name, has.quantity())
}

// list does not count what it leaves out, so that a message does not change with each new item.
func list(items []string, limit int) string {
	switch {
	case len(items) == 0:
		return "none"
	case len(items) > limit:
		return strings.Join(items[:limit], ", ") + " and more"
	}
	return strings.Join(items, ", ")
}

func describeGPU(d gpu.Device, withMemory bool) string {
	switch model := cmp.Or(d.Model, "GPUs of unknown model"); {
	case !withMemory:
		return model
	case d.Memory == 0:
		return model + " (memory unknown)"
	default:
		return fmt.Sprintf("%s (%s)", model, amount{corev1.ResourceMemory, d.Memory}.quantity())
	}
}

func describeSelectors(selectors ...*corev1.NodeSelector) string {
	var all []string
	for _, selector := range selectors {
		if selector == nil {
			continue
		}
		var terms []string
		for _, term := range selector.NodeSelectorTerms[:min(len(selector.NodeSelectorTerms), namedTerms)] {
			var parts []string
			for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				part := r.Key + " " + string(r.Operator)
				if len(r.Values) > 0 {
					part += " [" + list(r.Values, namedTerms) + "]"
				}
				parts = append(parts, part)
			}
			terms = append(terms, list(parts, namedTerms))
		}
		all = append(all, strings.Join(terms, " or "))
	}
	return list(all, namedTerms)
}

// whyNoNVLink follows a sentence which says that a node's GPUs are not joined by NVLink.
func (n *node) whyNoNVLink() string {
	if n.kind.Driver() == inventory.Driver {
		return ""
	}
	return "; only gpujob's agent reports links"
}
