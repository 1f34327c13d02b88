package cli

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/cli/parse"
	"github.com/gpujob/gpujob/internal/inventory"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// jobFlags are the flags of run that describe the job.
type jobFlags struct {
	image, gpus, gpuMemory, time, priority, cpu, memory    string
	within                                                 string
	grace, ttl, array, workdir, serviceAccount, pullPolicy string
	workers, retries                                       int32
	after, labels, nodeSelector, resources                 []string
	env, secrets, volumes                                  []string
	nvlink, keepEntrypoint, stdin, tty                     bool
}

// anyShell starts bash where the image has it.
var anyShell = []string{"sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"}

func (f *jobFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.image, "image", "", "Container image (required)")
	flags.StringVar(&f.gpus, "gpus", "1", "GPUs for each worker: 8, H100:8, or H100,A100:8 for either model")
	flags.Int32Var(&f.workers, "workers", 1, "Pods that start together, set up for torchrun")
	flags.StringVar(&f.time, "time", "", "Time limit, such as 90m, 4h, 2d or 1-12:00:00; a job with one may start sooner")
	flags.StringVar(&f.priority, "priority", "", "Name of a PriorityClass")
	flags.Int32Var(&f.retries, "retries", 0, "Retries after the job's own failures")
	flags.StringSliceVar(&f.after, "after", nil, "Jobs or arrays that must succeed first")
	flags.StringVar(&f.array, "array", "", "One job NAME-i for each index, such as 0-15 or 1,3,5, given as "+envIndex)
	flags.StringVar(&f.cpu, "cpu", "", "Cores for each worker, such as 8 or 0.5")
	flags.StringVar(&f.memory, "memory", "", "Memory for each worker, such as 64G or 64Gi")
	flags.StringSliceVar(&f.resources, "resource", nil, "Another resource for each worker, as NAME=AMOUNT")
	flags.StringVar(&f.gpuMemory, "gpu-memory", "", "Least memory of each GPU, such as 80G")
	flags.BoolVar(&f.nvlink, "nvlink", false, "Require NVLink between all GPUs of a worker")
	flags.StringVar(&f.within, "within", "", "Keep all workers in one nvlink, leaf, spine or zone, or one value of a node label")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "NAME=VALUE, or NAME for the value that it has here")
	flags.StringArrayVar(&f.secrets, "secret", nil, "SECRET for its keys as variables, or SECRET:/path for files")
	flags.StringArrayVar(&f.volumes, "volume", nil, "A PersistentVolumeClaim to mount, as PVC:/path or PVC:/path:ro")
	flags.StringVar(&f.grace, "grace", "", "Time to save a checkpoint after SIGTERM (default 30s)")
	flags.StringVar(&f.ttl, "ttl", "", "Delete the job this long after it ends")
	flags.StringSliceVarP(&f.labels, "labels", "l", nil, "Labels for the job and its pods, as KEY=VALUE")
	flags.StringSliceVar(&f.nodeSelector, "node-selector", nil, "Labels that its nodes must have, as KEY=VALUE")
	flags.StringVar(&f.workdir, "workdir", "", "Directory that the command starts in")
	flags.StringVar(&f.serviceAccount, "service-account", "", "ServiceAccount of the pods")
	flags.StringVar(&f.pullPolicy, "image-pull-policy", "", "Always, IfNotPresent or Never")
	flags.BoolVar(&f.keepEntrypoint, "keep-entrypoint", false, "Give what follows -- to the image's entrypoint as arguments")
	flags.BoolVarP(&f.stdin, "stdin", "i", false, "Pass standard input to the job, and end the job on leaving")
	flags.BoolVarP(&f.tty, "tty", "t", false, "With -i, give the job a terminal")
}

// build returns the one job, or the jobs of the array.
func (f *jobFlags) build(name string, command []string, getenv func(string) (string, bool)) ([]*v1alpha1.GPUJob, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	job := &v1alpha1.GPUJob{ObjectMeta: metav1.ObjectMeta{Name: name}}
	job.Spec.Template.Spec.Containers = []corev1.Container{{Name: "main"}}
	pod := &job.Spec.Template.Spec
	main := &pod.Containers[0]
	if err := errors.Join(f.setGPUs(&job.Spec), f.setPolicy(&job.Spec), f.setLabels(job), f.setProgram(pod, command),
		f.setResources(main), f.setEnv(main, getenv), f.setMounts(pod)); err != nil {
		return nil, err
	}
	if f.array == "" {
		return []*v1alpha1.GPUJob{job}, nil
	}
	indices, err := parse.Indices(f.array)
	if err != nil {
		return nil, fmt.Errorf("--array: %w", err)
	}
	return arrayOf(job, indices), nil
}

func checkName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) == 0 {
		return nil
	}
	err := fmt.Errorf("%q cannot name a job: use up to 253 lower-case letters, digits, - and ., with a letter or digit at each end", name)
	if near := strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(name)); len(validation.IsDNS1123Subdomain(near)) == 0 {
		return fmt.Errorf("%w, such as %s", err, near)
	}
	return err
}

// literal keeps the kubelet from expanding $(VAR) and $$ in a command or a variable's value.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func (f *jobFlags) setProgram(pod *corev1.PodSpec, command []string) error {
	main := &pod.Containers[0]
	main.Image, main.WorkingDir, main.ImagePullPolicy = strings.TrimSpace(f.image), f.workdir, corev1.PullPolicy(f.pullPolicy)
	main.Stdin, main.StdinOnce, main.TTY = f.stdin, f.stdin, f.tty
	pod.ServiceAccountName = f.serviceAccount
	if len(command) == 0 && f.stdin && !f.keepEntrypoint {
		command = anyShell
	}
	words := &main.Command
	if f.keepEntrypoint {
		words = &main.Args
	}
	for _, word := range command {
		if !utf8.ValidString(word) {
			return fmt.Errorf("the argument %q is not UTF-8, which Kubernetes cannot carry", word)
		}
		*words = append(*words, literal(word))
	}
	switch {
	case main.Image == "":
		return errors.New("--image is required")
	case !slices.Contains([]corev1.PullPolicy{"", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, main.ImagePullPolicy):
		return fmt.Errorf("--image-pull-policy is Always, IfNotPresent or Never, not %q", f.pullPolicy)
	}
	return nil
}

func (f *jobFlags) setGPUs(spec *v1alpha1.GPUJobSpec) error {
	count, models, err := parse.GPUs(f.gpus)
	switch {
	case err != nil:
		return fmt.Errorf("--gpus: %w", err)
	case f.workers < 1 || f.workers > 512:
		return fmt.Errorf("--workers: a job has 1 to 512, not %d", f.workers)
	case f.workers*count > 4096:
		return fmt.Errorf("a job has at most 4096 GPUs, not %d workers of %d", f.workers, count)
	}
	spec.GPUs, spec.Workers = count, f.workers
	if f.within != "" {
		if len(validation.IsQualifiedName(f.within)) > 0 {
			return fmt.Errorf("--within takes nvlink, leaf, spine, zone or the key of a node label, not %q", f.within)
		}
		spec.Topology = &v1alpha1.Topology{Within: f.within}
	}
	if len(models) > 0 || f.nvlink || f.gpuMemory != "" {
		spec.GPUSelector = &v1alpha1.GPUSelector{Models: models, NVLink: f.nvlink}
	}
	if f.gpuMemory != "" {
		least, err := parse.Size(f.gpuMemory)
		if err != nil {
			return fmt.Errorf("--gpu-memory: %w", err)
		}
		spec.GPUSelector.MinMemory = &least
	}
	return nil
}

func parseTimeLimit(text string) (int32, error) {
	limit, err := parse.Seconds(text)
	if err != nil {
		return 0, fmt.Errorf("--time: %w", err)
	}
	if limit == 0 {
		return 0, errors.New("--time: 0 could mean no time or no limit; a job without --time has no limit")
	}
	return limit, nil
}

func (f *jobFlags) setPolicy(spec *v1alpha1.GPUJobSpec) error {
	if f.retries < 0 {
		return fmt.Errorf("--retries cannot be %d", f.retries)
	}
	spec.BackoffLimit, spec.PriorityClassName = f.retries, f.priority
	if f.priority != "" && strings.Trim(f.priority, "+-0123456789") == "" {
		return fmt.Errorf("--priority takes the name of a PriorityClass, not the number %s: see 'kubectl get priorityclasses'", f.priority)
	}
	for _, name := range f.after {
		name = jobName(strings.TrimSpace(name))
		if err := checkName(name); err != nil {
			return fmt.Errorf("--after: %w", err)
		}
		spec.After = unique(append(spec.After, name))
	}
	if f.time != "" {
		limit, err := parseTimeLimit(f.time)
		if err != nil {
			return err
		}
		spec.TimeLimitSeconds = &limit
	}
	if f.grace != "" {
		grace, err := parse.Seconds(f.grace)
		if err != nil {
			return fmt.Errorf("--grace: %w", err)
		}
		spec.Template.Spec.TerminationGracePeriodSeconds = ptr.To(int64(grace))
	}
	if f.ttl != "" {
		ttl, err := parse.Seconds(f.ttl)
		if err != nil {
			return fmt.Errorf("--ttl: %w", err)
		}
		spec.TTLSecondsAfterFinished = &ttl
	}
	return nil
}

func unique(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func (f *jobFlags) setLabels(job *v1alpha1.GPUJob) (err error) {
	if job.Labels, err = parseLabels(f.labels); err != nil {
		return fmt.Errorf("--labels: %w", err)
	}
	job.Spec.Template.Labels = job.Labels
	if job.Spec.Template.Spec.NodeSelector, err = parseLabels(f.nodeSelector); err != nil {
		return fmt.Errorf("--node-selector: %w", err)
	}
	return nil
}

func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(strings.TrimSpace(pair), "=")
		if !ok {
			return nil, fmt.Errorf("%q is not KEY=VALUE", pair)
		}
		if faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(faults) > 0 {
			return nil, fmt.Errorf("%q: %s", pair, faults[0])
		}
		if old, twice := labels[key]; twice && old != value {
			return nil, fmt.Errorf("%s is given twice, as %s and %s", key, old, value)
		}
		labels[key] = value
	}
	return labels, nil
}

// setResources leaves CPU without a limit, which would throttle data loaders on an idle node.
func (f *jobFlags) setResources(main *corev1.Container) error {
	pairs := slices.Clone(f.resources)
	if f.cpu != "" {
		pairs = append(pairs, "cpu="+f.cpu)
	}
	if f.memory != "" {
		pairs = append(pairs, "memory="+f.memory)
	}
	requests, limits := corev1.ResourceList{}, corev1.ResourceList{}
	for _, pair := range pairs {
		key, text, ok := strings.Cut(strings.TrimSpace(pair), "=")
		name, flag, read := corev1.ResourceName(key), "--resource "+key, parse.Quantity
		_, twice := requests[name]
		switch {
		case !ok || len(validation.IsQualifiedName(key)) > 0:
			return fmt.Errorf("--resource: %q is not NAME=AMOUNT, such as vpc.amazonaws.com/efa=4", pair)
		case key == inventory.NVIDIAResource:
			return errors.New("--resource: ask for GPUs with --gpus")
		case twice:
			return fmt.Errorf("%s is given twice", key)
		case name == corev1.ResourceCPU:
			flag, read = "--cpu", parse.Cores
		case name == corev1.ResourceMemory:
			flag, read = "--memory", parse.Size
		case name == corev1.ResourceEphemeralStorage || strings.HasPrefix(key, corev1.ResourceHugePagesPrefix):
			read = parse.Size
		}
		amount, err := read(text)
		if err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		if requests[name] = amount; name != corev1.ResourceCPU {
			limits[name] = amount
		}
	}
	main.Resources = corev1.ResourceRequirements{Requests: requests, Limits: limits}
	return nil
}

func (f *jobFlags) setEnv(main *corev1.Container, getenv func(string) (string, bool)) error {
	for _, pair := range f.env {
		name, value, given := strings.Cut(pair, "=")
		if len(validation.IsRelaxedEnvVarName(name)) > 0 || strings.Contains(name, " ") {
			return fmt.Errorf("--env: %q cannot name a variable", name)
		}
		if !given {
			if value, given = getenv(name); !given {
				return fmt.Errorf("--env: %s is not set here: export it, or write %[1]s=VALUE", name)
			}
		}
		if !utf8.ValidString(value) {
			return fmt.Errorf("--env: the value of %s is not UTF-8, which Kubernetes cannot carry", name)
		}
		main.Env = slices.DeleteFunc(main.Env, func(v corev1.EnvVar) bool { return v.Name == name })
		main.Env = append(main.Env, corev1.EnvVar{Name: name, Value: literal(value)})
	}
	return nil
}

func (f *jobFlags) setMounts(pod *corev1.PodSpec) error {
	main := &pod.Containers[0]
	for _, text := range f.volumes {
		rest, readOnly := strings.CutSuffix(text, ":ro")
		claim, at, _ := strings.Cut(strings.TrimSuffix(rest, ":rw"), ":")
		if len(validation.IsDNS1123Subdomain(claim)) > 0 {
			return fmt.Errorf("--volume: %q does not name a PersistentVolumeClaim (the job cannot see this machine's folders): write PVC:/path", claim)
		}
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		if err := mount(pod, source, at, readOnly); err != nil {
			return fmt.Errorf("--volume %s: %w", text, err)
		}
	}
	for _, text := range f.secrets {
		secret, at, asFiles := strings.Cut(text, ":")
		if len(validation.IsDNS1123Subdomain(secret)) > 0 {
			// The text is not repeated: it may be the secret itself.
			return errors.New("--secret takes the name of a Secret, as SECRET or SECRET:/path; make one with 'kubectl create secret generic'")
		}
		if !asFiles {
			main.EnvFrom = append(main.EnvFrom, corev1.EnvFromSource{
				SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret}},
			})
		} else if err := mount(pod, corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}, at, true); err != nil {
			return fmt.Errorf("--secret %s: %w", text, err)
		}
	}
	return nil
}

func mount(pod *corev1.PodSpec, source corev1.VolumeSource, at string, readOnly bool) error {
	main := &pod.Containers[0]
	if !path.IsAbs(at) || strings.Contains(at, ":") {
		return errors.New("give the place in the container after one colon, as NAME:/path")
	}
	at = path.Clean(at)
	if slices.ContainsFunc(main.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == at }) {
		return fmt.Errorf("%s is already a mount point", at)
	}
	// A pod that lists one claim as two volumes never starts.
	i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool {
		return ptr.Equal(v.PersistentVolumeClaim, source.PersistentVolumeClaim) && source.PersistentVolumeClaim != nil
	})
	if i < 0 {
		i = len(pod.Volumes)
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: fmt.Sprintf("volume-%d", i), VolumeSource: source})
	}
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: pod.Volumes[i].Name, MountPath: at, ReadOnly: readOnly})
	return nil
}
