package lifecycle

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

type Reason struct{ Name, Message string }

// Why a job is not running, beside the scheduler's reasons and those for which an attempt ends.
const (
	ReasonInvalidSpec          = "InvalidSpec"
	ReasonRefused              = "Refused"
	ReasonPriorityClassMissing = "PriorityClassMissing"
	ReasonVolumeMissing        = "VolumeMissing"
	ReasonVolumeUnbound        = "VolumeUnbound"
	ReasonWaitingForJobs       = "WaitingForJobs"
	ReasonDependencyMissing    = "DependencyMissing"
	ReasonDependencyFailed     = "DependencyFailed"
	ReasonDependencyCycle      = "DependencyCycle"
	ReasonArrayLimit           = "ArrayLimit"
	ReasonTimeLimitTooLong     = "TimeLimitTooLong"
	ReasonBackoff              = "Backoff"
	ReasonRestarting           = "Restarting"
	ReasonScalingUp            = "ScalingUp"
	ReasonWaitingForStop       = "WaitingForStop"
	ReasonCleaningUp           = "CleaningUp"
	ReasonEditPending          = "EditPending"
	ReasonCreatingPods         = "CreatingPods"
	ReasonRetrying             = "Retrying"
	ReasonWorkersStarting      = "WorkersStarting"
	ReasonSchedulingGated      = "SchedulingGated"
	ReasonPrepareFailed        = "PrepareFailed"
	ReasonFailedMount          = "FailedMount"
	ReasonNodeNotReady         = "NodeNotReady"
	ReasonInternalError        = "InternalError"
)

const (
	maxMessage = 1500
	maxOutput  = 2048
)

// OneLine makes text fit for a message: one line of bounded length, with no control characters.
func OneLine(s string) string {
	s = strings.Join(strings.Fields(display.Block(s)), " ")
	if len(s) > maxMessage {
		s = strings.ToValidUTF8(s[:maxMessage-3], "") + "..."
	}
	return s
}

func OutputTail(output string) string { return tail(output, maxOutput) }

func tail(s string, limit int) string {
	s = strings.TrimSpace(display.Block(s))
	return strings.ToValidUTF8(s[max(len(s)-limit, 0):], "")
}

func lastLines(output string) string {
	lines := slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	return tail(strings.Join(lines[max(len(lines)-3, 0):], " | "), 300)
}

// validReason keeps a reason that the kubelet chose to what a condition accepts.
func validReason(reason string) string {
	if len(reason) > 64 || strings.ContainsFunc(reason, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) }) {
		return ReasonWorkersStarting
	}
	return reason
}

// columns are the nodes and device indices as kubectl get shows them.
func columns(workers []v1alpha1.WorkerStatus) (nodes, devices string) {
	const shown = 2
	var names, indices []string
	withDevices := 0
	for _, w := range workers {
		if !slices.Contains(names, w.Node) {
			names = append(names, w.Node)
		}
		if withDevices += min(len(w.Devices), 1); len(indices) < min(withDevices, shown) {
			numbers := make([]string, len(w.Devices))
			for i, d := range w.Devices {
				numbers[i] = strconv.Itoa(int(d.Index))
			}
			indices = append(indices, strings.Join(numbers, ","))
		}
	}
	nodes, devices = strings.Join(names[:min(len(names), shown)], ","), strings.Join(indices, ";")
	if len(names) > shown {
		nodes += fmt.Sprintf(",+%d", len(names)-shown)
	}
	if withDevices > shown {
		devices += ";..."
	}
	return nodes, devices
}
