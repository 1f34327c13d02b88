package scheduler

import (
	"cmp"
	"iter"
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
	r := amountsOf(list)
	r[corev1.ResourcePods] = 1
	return r
}

func amountsOf(list corev1.ResourceList) Resources {
	r := make(Resources, len(list)+1)
	for name, q := range list {
		switch {
		case q.Sign() <= 0:
		case q.AsApproximateFloat64() >= maxAmount:
			r[name] = maxAmount
		case name == corev1.ResourceCPU:
			r[name] = min(q.MilliValue(), maxAmount)
		default:
			r[name] = q.Value()
		}
	}
	return r
}

// room is some GPUs and other resources on one node.
type room struct {
	gpus      gpu.Set
	resources resourceVector
}

func (r room) minus(o room) room { return room{r.gpus &^ o.gpus, r.resources.minus(o.resources)} }

// resourceVector is Resources as an immutable value, which needs no allocation for most pods.
type resourceVector struct {
	common [len(commonNames)]int64
	// other is sorted by name and has no zeros.
	other []amount
}

var commonNames = [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods, corev1.ResourceEphemeralStorage}

type amount struct {
	name  corev1.ResourceName
	value int64
}

func vectorOf(r Resources) resourceVector {
	var v resourceVector
	for name, value := range r {
		value = min(max(value, 0), maxAmount)
		if i := slices.Index(commonNames[:], name); i >= 0 {
			v.common[i] = value
		} else if value > 0 {
			v.other = append(v.other, amount{name, value})
		}
	}
	slices.SortFunc(v.other, func(a, b amount) int { return cmp.Compare(a.name, b.name) })
	return v
}

func (v resourceVector) plus(o resourceVector) resourceVector {
	return v.merge(o, func(a, b int64) int64 { return a + b })
}
func (v resourceVector) max(o resourceVector) resourceVector {
	return v.merge(o, func(a, b int64) int64 { return max(a, b) })
}
func (v resourceVector) min(o resourceVector) resourceVector {
	return v.merge(o, func(a, b int64) int64 { return min(a, b) })
}

// minus is the inner loop of every search, so the usual case avoids merge.
func (v resourceVector) minus(o resourceVector) resourceVector {
	if len(o.other) > 0 {
		return v.merge(o, func(a, b int64) int64 { return a - b })
	}
	for i := range v.common {
		v.common[i] -= o.common[i]
	}
	return v
}

func (v resourceVector) times(n int) resourceVector {
	return v.merge(resourceVector{}, func(a, _ int64) int64 { return a * int64(n) })
}

func (v resourceVector) merge(o resourceVector, op func(a, b int64) int64) resourceVector {
	var out resourceVector
	for i := range out.common {
		out.common[i] = op(v.common[i], o.common[i])
	}
	for a, b := v.other, o.other; len(a)+len(b) > 0; {
		var next amount
		switch {
		case len(b) == 0 || len(a) > 0 && a[0].name < b[0].name:
			next, a = amount{a[0].name, op(a[0].value, 0)}, a[1:]
		case len(a) == 0 || b[0].name < a[0].name:
			next, b = amount{b[0].name, op(0, b[0].value)}, b[1:]
		default:
			next, a, b = amount{a[0].name, op(a[0].value, b[0].value)}, a[1:], b[1:]
		}
		if next.value != 0 {
			out.other = append(out.other, next)
		}
	}
	return out
}

func (v resourceVector) equal(o resourceVector) bool {
	return v.common == o.common && slices.Equal(v.other, o.other)
}

// exceeds reports whether v has more than o of anything.
func (v resourceVector) exceeds(o resourceVector) bool {
	for range v.minus(o).all() {
		return true
	}
	return false
}

// all yields the positive amounts.
func (v resourceVector) all() iter.Seq[amount] {
	return func(yield func(amount) bool) {
		for i, value := range v.common {
			if value > 0 && !yield(amount{commonNames[i], value}) {
				return
			}
		}
		for _, a := range v.other {
			if a.value > 0 && !yield(a) {
				return
			}
		}
	}
}

func (v resourceVector) of(name corev1.ResourceName) int64 {
	for _, a := range v.other {
		if a.name == name {
			return a.value
		}
	}
	if i := slices.Index(commonNames[:], name); i >= 0 {
		return v.common[i]
	}
	return 0
}

// fits returns how many times want fits in v. Like the kubelet, it ignores an
// overcommitted resource that is not wanted.
func (v resourceVector) fits(want resourceVector) int {
	count := int64(math.MaxInt32)
	for i, value := range want.common {
		if value > 0 {
			count = min(count, v.common[i]/value)
		}
	}
	for _, a := range want.other {
		count = min(count, v.of(a.name)/a.value)
	}
	return int(max(count, 0))
}

// firstShortfall returns the first resource of which v has less than is wanted.
func (v resourceVector) firstShortfall(want resourceVector) (wanted, has amount) {
	for a := range want.all() {
		if value := v.of(a.name); value < a.value {
			return a, amount{a.name, max(value, 0)}
		}
	}
	return amount{}, amount{}
}

// quantity spells the amount as a manifest would.
func (a amount) quantity() string {
	switch {
	case a.name == corev1.ResourceCPU:
		return resource.NewMilliQuantity(a.value, resource.DecimalSI).String()
	case a.name != corev1.ResourceMemory && a.name != corev1.ResourceEphemeralStorage && !strings.HasPrefix(string(a.name), corev1.ResourceHugePagesPrefix):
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
