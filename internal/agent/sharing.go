package agent

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/gpujob/gpujob/internal/inventory"
)

// sharingStepTimeout keeps a request that hangs from holding up a change for ever.
const sharingStepTimeout = 30 * time.Second

// sharing takes the node between exclusive and shared, by the steps of inventory.Mode.
// It works apart from the monitor, which must not wait for the API server.
type sharing struct {
	cfg    Config
	node   *nodeWatch
	state  *deviceState
	events *changeRecorder
	// mode is what to publish. It is nil until the mode that the node was left in is known.
	mode    atomic.Pointer[inventory.Mode]
	changed chan struct{}
}

func newSharing(cfg Config, node *nodeWatch, events *eventRecorder, state *deviceState) *sharing {
	return &sharing{cfg: cfg, node: node, state: state, events: newChangeRecorder(events), changed: make(chan struct{}, 1)}
}

// wantsShared is false beside a device plugin, because kube-scheduler would give out each GPU under both names.
func wantsShared(node *corev1.Node) bool {
	return inventory.LabelledShared(node) && inventory.AllocatableGPUs(node) == 0
}

func modeName(shared bool) string {
	if shared {
		return "shared"
	}
	return "exclusive"
}

func (s *sharing) run(ctx context.Context) error {
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.node.sharingChanged:
		case <-again:
		}
		stepCtx, cancel := context.WithTimeout(ctx, sharingStepTimeout)
		err := s.step(stepCtx, wantsShared(s.node.latest.Load()))
		cancel()

		var trouble []event
		if err != nil && ctx.Err() == nil {
			trouble = append(trouble, event{corev1.EventTypeWarning, "SharingBlocked", err.Error()})
		}
		s.events.recordConditions(trouble)
		if again = nil; err != nil || s.mode.Load().Change != "" {
			again = time.After(s.cfg.PollInterval)
		}
	}
}

func (s *sharing) step(ctx context.Context, wanted bool) error {
	mode, err := s.current(ctx)
	if err != nil {
		return err
	}
	record := func(reason, format string) {
		s.events.record(event{corev1.EventTypeNormal, reason, fmt.Sprintf(format, modeName(wanted))})
	}
	switch {
	case wanted == mode.Shared:
		if mode.Change != "" {
			record("SharingChangeCancelled", "The node stays %s, and its GPUs are offered again.")
		}
		mode.Change = ""
	case mode.Change == "":
		mode.Change = rand.Text()
		record("SharingChangeWaiting", "The node turns %s once no pod has a GPU on it. Until then no new pod gets one.")
	default:
		if emptied, err := s.emptied(ctx, mode.Change); !emptied {
			return err
		}
		if saved, err := s.state.setSharedIfEmpty(wanted); !saved {
			return err
		}
		mode = inventory.Mode{Shared: wanted}
		record("SharingChanged", "The node is now %s.")
	}
	s.mode.Store(&mode)
	wake(s.changed)
	return nil
}

// current begins with the mode that the node was left in. The allocators go by the slice, so
// that counts if it is still there: it outlasts a lost checkpoint, and an older agent that
// ran meanwhile. A change that was under way begins again, with a new Mode.Change.
func (s *sharing) current(ctx context.Context) (inventory.Mode, error) {
	if mode := s.mode.Load(); mode != nil {
		return *mode, nil
	}
	list, err := s.cfg.Client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{FieldSelector: fields.Set{
		resourcev1.ResourceSliceSelectorNodeName: s.cfg.Node, resourcev1.ResourceSliceSelectorDriver: inventory.Driver,
	}.String()})
	if err != nil {
		return inventory.Mode{}, fmt.Errorf("reading the node's ResourceSlices: %w", err)
	}
	if published, ok := inventory.ModeOf(s.cfg.Node, inventory.DecodeSlices(list)); ok {
		s.state.restoreShared(published.Shared)
	} else if len(s.state.snapshot().Claims) == 0 {
		// The agent may have been away while a device plugin gave the GPUs to pods that still run.
		// Only the controller can tell, so sharing takes a change, as on a new node.
		s.state.restoreShared(false)
	}
	return inventory.Mode{Shared: s.state.snapshot().Shared}, nil
}

// emptied reports whether the controller has seen this change, and no allocation on the node since.
func (s *sharing) emptied(ctx context.Context, change string) (bool, error) {
	occupancy, err := s.cfg.Client.CoreV1().ConfigMaps(inventory.SystemNamespace).Get(ctx, inventory.OccupancyName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return false, fmt.Errorf("the controller has not yet written the ConfigMap %s/%s", inventory.SystemNamespace, inventory.OccupancyName)
	case err != nil:
		return false, fmt.Errorf("asking whether the node is empty: %w", err)
	}
	return slices.Contains(strings.Split(occupancy.Annotations[inventory.AnnotationEmptied], ","), change), nil
}
