package cli

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/view"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// format is the value of -o.
type format struct {
	value   string
	allowed []string
}

// objectFormats are those of a command that prints Kubernetes objects.
var objectFormats = []string{"json", "yaml", "name", "jsonpath=", "go-template="}

func (f *format) addTo(cmd *cobra.Command, allowed ...string) {
	f.allowed = allowed
	cmd.Flags().VarP(f, "output", "o", "Output format: "+f.choices())
	completeFlag(cmd, "output", cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
}

func (f *format) choices() string {
	return strings.ReplaceAll(strings.Join(f.allowed, ", "), "=", "=...")
}

func (f *format) String() string { return f.value }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	kind := value
	if name, _, ok := strings.Cut(value, "="); ok {
		kind = name + "="
	}
	if !slices.Contains(f.allowed, kind) {
		return fmt.Errorf("choose one of %s", f.choices())
	}
	f.value = value
	return nil
}

func (f *format) wide() bool { return f.value == "wide" }

// forPrograms reports whether the output is data and not a table.
func (f *format) forPrograms() bool { return f.value != "" && !f.wide() }

// printer returns kubectl's own printer for the format.
func (f *format) printer() (printers.ResourcePrinter, error) {
	return genericclioptions.NewPrintFlags("").WithDefaultOutput(f.value).ToPrinter()
}

func (s *session) printObject(printer printers.ResourcePrinter, object runtime.Object) error {
	var out strings.Builder
	if err := printer.PrintObj(object, &out); err != nil {
		return err
	}
	s.write(s.Out, display.Escaped(out.String()))
	return nil
}

// printReport prints a result that is no Kubernetes object as JSON or YAML.
func (s *session) printReport(f format, report any) error {
	data, err := json.MarshalIndent(report, "", "    ")
	if err == nil && f.value == "yaml" {
		data, err = yaml.Marshal(report)
	}
	if err != nil {
		return err
	}
	s.write(s.Out, display.Escaped(strings.TrimRight(string(data), "\n"))+"\n")
	return nil
}

// withKind restores the kind, which typed clients drop.
func withKind(job *v1alpha1.GPUJob) *v1alpha1.GPUJob {
	out := job.DeepCopy()
	out.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.Kind))
	return out
}

// asList wraps jobs in the List that kubectl prints and applies.
func asList(jobs []*v1alpha1.GPUJob) (runtime.Object, error) {
	list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
	for _, job := range jobs {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(withKind(job))
		if err != nil {
			return nil, err
		}
		list.Items = append(list.Items, unstructured.Unstructured{Object: fields})
	}
	return list, nil
}

// stateCell colours a view.State.
func stateCell(state string) display.Cell {
	colour := display.Yellow
	switch state {
	case view.StateCancelled:
		colour = display.Faint
	case string(v1alpha1.PhaseFailed):
		colour = display.Red
	case string(v1alpha1.PhaseRunning):
		colour = display.Green
	case string(v1alpha1.PhaseSucceeded):
		colour = display.Cyan
	}
	return display.Cell{Text: state, Colour: colour}
}
