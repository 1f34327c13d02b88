package scheduler

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/pkg/gpu"
)

// maxAmount is beyond any machine, and keeps sums of absurd requests from overflowing.
const maxAmount = 1 << 53

// RequestsOf converts the requests of one pod, and counts the pod itself.
func RequestsOf(list corev1.ResourceList) Resources {
	r := AmountsOf(list)
	r[corev1.ResourcePods] = 1
	return r
}

// AmountsOf also takes the keys of a ResourceQuota, such as limits.cpu.
func AmountsOf(list corev1.ResourceList) Resources {
	r := make(Resources, len(list)+1)
	for name, q := range list {
		switch {
		case q.Sign() <= 0:
		case q.AsApproximateFloat64() >= maxAmount:
			r[name] = maxAmount
		case resourceOf(name) == corev1.ResourceCPU:
			r[name] = min(q.MilliValue(), maxAmount)
		default:
			r[name] = q.Value()
		}
	}
	return r
}

// List reverses AmountsOf.
func (r Resources) List() corev1.ResourceList {
	list := make(corev1.ResourceList, len(r))
	for name, value := range r {
		if list[name] = *resource.NewQuantity(value, resource.BinarySI); resourceOf(name) == corev1.ResourceCPU {
			list[name] = *resource.NewMilliQuantity(value, resource.DecimalSI)
		}
	}
	return list
}

// resourceOf returns the resource that a ResourceQuota's key counts.
func resourceOf(key corev1.ResourceName) corev1.ResourceName {
	return corev1.ResourceName(strings.TrimPrefix(strings.TrimPrefix(string(key), "limits."), corev1.DefaultResourceRequestsPrefix))
}

type room struct {
	gpus      gpu.Set
	resources resourceVector
}

func (r room) plus(o room) room  { return room{r.gpus | o.gpus, r.resources.plus(o.resources)} }
func (r room) minus(o room) room { return room{r.gpus &^ o.gpus, r.resources.minus(o.resources)} }

// subtract is minus in place, for a room that roomWithNoPods returned. Searches do this too often to copy each time.
func (r *room) subtract(o room) {
	r.gpus &^= o.gpus
	for _, a := range o.resources {
		// What the node does not have stays at nothing.
		if i := slices.IndexFunc(r.resources, func(b amount) bool { return b.name == a.name }); i >= 0 {
			r.resources[i].value -= a.value
		}
	}
}

// resourceVector is Resources as a list that is sorted by name. One that is wanted has no zeros.
type resourceVector []amount

type amount struct {
	name  corev1.ResourceName
	value int64
}

func vectorOf(r Resources) (v resourceVector) {
	for name, value := range r {
		if value > 0 {
			v = append(v, amount{name, min(value, maxAmount)})
		}
	}
	slices.SortFunc(v, func(a, b amount) int { return cmp.Compare(a.name, b.name) })
	return v
}

func (v resourceVector) plus(o resourceVector) resourceVector {
	return v.merge(o, func(a, b int64) int64 { return a + b })
}

func (v resourceVector) minus(o resourceVector) resourceVector {
	return v.merge(o, func(a, b int64) int64 { return a - b })
}

func (v resourceVector) max(o resourceVector) resourceVector {
	return v.merge(o, func(a, b int64) int64 { return max(a, b) })
}

func (v resourceVector) min(o resourceVector) resourceVector {
	return v.merge(o, func(a, b int64) int64 { return min(a, b) })
}

func (v resourceVector) times(n int) resourceVector {
	return v.merge(nil, func(a, _ int64) int64 { return a * int64(n) })
}

func (v resourceVector) merge(o resourceVector, op func(a, b int64) int64) resourceVector {
	out := make(resourceVector, 0, max(len(v), len(o)))
	for len(v)+len(o) > 0 {
		var next amount
		switch {
		case len(v) > 0 && len(o) > 0 && v[0].name == o[0].name:
			next, v, o = amount{v[0].name, op(v[0].value, o[0].value)}, v[1:], o[1:]
		case len(o) == 0 || len(v) > 0 && v[0].name < o[0].name:
			next, v = amount{v[0].name, op(v[0].value, 0)}, v[1:]
		default:
			next, o = amount{o[0].name, op(0, o[0].value)}, o[1:]
		}
		if next.value != 0 {
			out = append(out, next)
		}
	}
	return out
}

func (v resourceVector) exceeds(o resourceVector) bool {
	return slices.ContainsFunc(v.minus(o), func(a amount) bool { return a.value > 0 })
}

func (v resourceVector) of(name corev1.ResourceName) int64 {
	for _, a := range v {
		if a.name == name {
			return a.value
		}
	}
	return 0
}

// fits returns how many times want fits in v. Like the kubelet, it ignores an
// overcommitted resource that is not wanted.
func (v resourceVector) fits(want resourceVector) int {
	count := int64(math.MaxInt32)
	for _, a := range want {
		count = min(count, v.of(a.name)/a.value)
	}
	return int(max(count, 0))
}

func (v resourceVector) firstShortfall(want resourceVector) (wanted, has amount) {
	for _, a := range want {
		if value := v.of(a.name); value < a.value {
			return a, amount{a.name, max(value, 0)}
		}
	}
	return amount{}, amount{}
}

// quantity spells the amount as a manifest would.
func (a amount) quantity() string {
	switch name := resourceOf(a.name); {
	case name == corev1.ResourceCPU:
		return resource.NewMilliQuantity(a.value, resource.DecimalSI).String()
	case name != corev1.ResourceMemory && !strings.HasSuffix(string(name), "storage") && !strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix):
		return strconv.FormatInt(a.value, 10)
	case a.value%1e6 == 0 && a.value%(1<<20) != 0:
		return resource.NewQuantity(a.value, resource.DecimalSI).String()
	case a.value > 1<<20:
		return resource.NewQuantity(a.value&^(1<<20-1), resource.BinarySI).String()
	}
	return resource.NewQuantity(a.value, resource.BinarySI).String()
}

func (a amount) String() string {
	if a.name == corev1.ResourcePods {
		return display.Count(a.value, "pod slot")
	}
	return a.quantity() + " " + string(a.name)
}
