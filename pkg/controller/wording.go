package controller

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Why a job is not running, beside the scheduler's reasons and those for which an attempt ends.
const (
	reasonInvalidSpec          = "InvalidSpec"
	reasonRefused              = "Refused"
	reasonQuota                = "QuotaExceeded"
	reasonPriorityClassMissing = "PriorityClassMissing"
	reasonVolumeMissing        = "VolumeMissing"
	reasonDependency           = "WaitingForJobs"
	reasonDependencyMissing    = "DependencyMissing"
	reasonDependencyFailed     = "DependencyFailed"
	reasonDependencyCycle      = "DependencyCycle"
	reasonBackoff              = "Backoff"
	reasonRestarting           = "Restarting"
	reasonAwaitingRoom         = "WaitingForStop"
	reasonCleaningUp           = "CleaningUp"
	reasonEditPending          = "EditPending"
	reasonCreating             = "CreatingPods"
	reasonRetrying             = "Retrying"
	reasonStarting             = "WorkersStarting"
	reasonPrepareFailed        = "PrepareFailed"
	reasonNodeNotReady         = "NodeNotReady"
)

const (
	maxMessage = 1500
	maxOutput  = 2048
)

// sentence makes text fit for a message: one line of bounded length.
func sentence(s string) string {
	s = strings.Join(strings.Fields(display.Block(s)), " ")
	if len(s) > maxMessage {
		s = strings.ToValidUTF8(s[:maxMessage-3], "") + "..."
	}
	return s
}

func serversWords(err error) string { return sentence(err.Error()) }

// tail keeps the end of a worker's output.
func tail(s string, limit int) string {
	s = strings.TrimSpace(display.Block(s))
	return strings.ToValidUTF8(s[max(len(s)-limit, 0):], "")
}

// lastWords is as much of the end of an output as suits a message.
func lastWords(output string) string {
	lines := slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	return tail(strings.Join(lines[max(len(lines)-3, 0):], " | "), 300)
}

func commaList(numbers []int) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.Itoa(n)
	}
	return strings.Join(words, ",")
}

// columns are the nodes and device indices as kubectl get shows them.
func columns(workers []v1alpha1.WorkerStatus) (nodes, devices string) {
	const shown = 2
	var names, indices []string
	seen := map[string]bool{}
	for _, w := range workers {
		if !seen[w.Node] {
			seen[w.Node], names = true, append(names, w.Node)
		}
		if len(indices) < shown {
			numbers := make([]int, len(w.Devices))
			for i, d := range w.Devices {
				numbers[i] = int(d.Index)
			}
			indices = append(indices, commaList(numbers))
		}
	}
	nodes, devices = strings.Join(names[:min(len(names), shown)], ","), strings.Join(indices, ";")
	if len(names) > shown {
		nodes += fmt.Sprintf(",+%d", len(names)-shown)
	}
	if len(workers) > shown {
		devices += ";..."
	}
	return nodes, devices
}

// camelCase keeps a reason that the kubelet chose to what a condition accepts.
func camelCase(reason string) string {
	if len(reason) > 64 || strings.ContainsFunc(reason, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) }) {
		return reasonStarting
	}
	return reason
}
