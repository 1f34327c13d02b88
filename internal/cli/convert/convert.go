// Package convert turns a Job, a PyTorchJob or a Pod into a GPUJob. Nothing is
// dropped in silence: what has no counterpart is noted, and what would make the
// GPUJob do other work than the original is an error.
package convert

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"

	"github.com/gpujob/gpujob/internal/quantity"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// Options override what the input says.
type Options struct {
	// GPUs is per worker, or 0 to take the input's.
	GPUs   int32
	Models []string
}

// Result is one object of the output.
type Result struct {
	// Title names the input: "Job train".
	Title  string
	Object Object
	// Converted is false for an object of another kind, which is kept as it is.
	Converted bool
	Notes     []string
}

type conversion struct {
	Options
	job   v1alpha1.GPUJob
	notes []string
}

func (c *conversion) note(format string, args ...any) {
	c.notes = append(c.notes, fmt.Sprintf(format, args...))
}

// Convert converts one object.
func Convert(object Object, options Options) (Result, error) {
	in := unstructured.Unstructured{Object: object}
	result := Result{Title: strings.TrimSpace(in.GetKind() + " " + cmp.Or(in.GetName(), in.GetGenerateName())), Object: object}
	c := &conversion{Options: options}
	var err error
	switch in.GetAPIVersion() + " " + in.GetKind() {
	case "batch/v1 Job":
		err = c.fromJob(object)
	case "kubeflow.org/v1 PyTorchJob":
		err = c.fromPyTorchJob(object)
	case "v1 Pod":
		err = c.fromPod(object)
	default:
		result.Notes = []string{fmt.Sprintf("kept as it is: %s %s is not converted", in.GetAPIVersion(), in.GetKind())}
		return result, nil
	}
	if err == nil {
		err = c.finish()
	}
	if err == nil {
		result.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&c.job)
	}
	if err != nil {
		return result, fmt.Errorf("%s: %w", result.Title, err)
	}
	prune(result.Object)
	result.Converted, result.Notes = true, c.notes
	return result, nil
}

// decode notes each field that the type lacks, which is how a misspelt one shows.
func (c *conversion) decode(object Object, into any) error {
	object = maps.Clone(object)
	delete(object, "status")
	data, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if err := quantity.CheckJSON(data, into); err != nil {
		return err
	}
	unknown, err := strictjson.UnmarshalStrict(data, into)
	for _, fault := range unknown {
		c.note("not carried over: %v", fault)
	}
	var mistyped *json.UnmarshalTypeError
	if !errors.As(err, &mistyped) {
		return err
	}
	wanted := map[reflect.Kind]string{
		reflect.String: "text in quotes", reflect.Bool: "true or false, without quotes", reflect.Slice: "a list",
		reflect.Int32: "a whole number of up to 9 digits, without quotes", reflect.Int64: "a whole number, without quotes",
	}[mistyped.Type.Kind()]
	return fmt.Errorf("%s must be %s; found: %s", mistyped.Field, cmp.Or(wanted, "a map"), mistyped.Value)
}

// dropped notes the fields of a spec that are set and not among those carried.
func (c *conversion) dropped(path string, spec any, carried ...string) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(spec)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if fields[name] != nil && !slices.Contains(carried, name) {
			c.note("not carried over: %s.%s", path, name)
		}
	}
	return err
}

// bookkeeping are the keys that servers and controllers add to what a user wrote.
var bookkeeping = []string{
	"controller-uid", "job-name", "batch.kubernetes.io/", "training.kubeflow.org/", "kubectl.kubernetes.io/last-applied-configuration",
	v1alpha1.AnnotationUser, // Anyone may apply the result.
}

func (c *conversion) usersOwn(what string, pairs map[string]string) map[string]string {
	own := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		switch {
		case slices.ContainsFunc(bookkeeping, func(b string) bool { return key == b || (b[len(b)-1] == '/' && strings.HasPrefix(key, b)) }):
		case strings.HasPrefix(key, "kueue.x-k8s.io/") || strings.HasPrefix(key, "scheduling.k8s.io/group-name") || strings.Contains(key, "volcano.sh/"):
			c.note("not carried over: the %s %s; gpujob has one queue, ordered by spec.priorityClassName", what, key)
		default:
			own[key] = pairs[key]
		}
	}
	return own
}

func (c *conversion) setMeta(in *metav1.ObjectMeta) {
	c.job.SetGroupVersionKind(v1alpha1.SchemeGroupVersion.WithKind(v1alpha1.Kind))
	c.job.ObjectMeta = metav1.ObjectMeta{
		Name: in.Name, Namespace: in.Namespace, Labels: c.usersOwn("label", in.Labels), Annotations: c.usersOwn("annotation", in.Annotations),
	}
	if in.Name == "" {
		c.job.GenerateName = in.GenerateName
	}
}

func (c *conversion) setTimeLimit(path string, seconds *int64) error {
	if seconds == nil {
		return nil
	}
	limit := int32(*seconds)
	if int64(limit) != *seconds || limit < 1 {
		return fmt.Errorf("%s is %d, which is not from 1 to 2147483647", path, *seconds)
	}
	c.job.Spec.TimeLimitSeconds = &limit
	c.note("%s became timeLimitSeconds, which counts only time holding GPUs", path)
	return nil
}

func (c *conversion) finish() error {
	spec := &c.job.Spec
	if c.job.Name == "" && c.job.GenerateName == "" {
		return errors.New("metadata.name is missing")
	}
	if c.job.Name != "" && len(validation.IsDNS1123Subdomain(c.job.Name)) > 0 {
		return fmt.Errorf("metadata.name %q must be up to 253 lower-case letters, digits, dots and dashes", c.job.Name)
	}
	if err := c.adoptTemplate(); err != nil {
		return err
	}
	if len(c.Models) > 0 {
		spec.GPUSelector = &v1alpha1.GPUSelector{Models: c.Models}
	}
	if spec.GPUs > 32 || spec.Workers < 1 || spec.Workers > 512 || spec.GPUs*spec.Workers > 4096 {
		return fmt.Errorf("%d workers of %d GPUs is outside a GPUJob's 1 to 512 workers, 32 GPUs each and 4096 in all", spec.Workers, spec.GPUs)
	}
	return nil
}

// prune drops the empty fields that Go's types add and nobody wrote.
func prune(object Object) {
	template, _, _ := unstructured.NestedFieldNoCopy(object, "spec", "template")
	drop := func(holder any, key string) {
		if parent, ok := holder.(Object); ok {
			if child, ok := parent[key].(Object); ok && len(child) == 0 {
				delete(parent, key)
			}
		}
	}
	drop(object, "status")
	drop(template, "metadata")
	for _, kind := range []string{"containers", "initContainers"} {
		field, _, _ := unstructured.NestedFieldNoCopy(object, "spec", "template", "spec", kind)
		containers, _ := field.([]any)
		for _, container := range containers {
			drop(container, "resources")
		}
	}
}

func hasVariable(c *corev1.Container, name string) bool {
	return slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == name })
}
