package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/gpujob/gpujob/internal/cli"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
	"github.com/gpujob/gpujob/test/localcluster"
)

const patience = 90 * time.Second

var teams atomic.Int32

// user is someone at a shell, with a namespace and nodes that no other test uses.
type user struct {
	t                           *testing.T
	name, namespace, kubeconfig string
	// pool labels the nodes that the user's jobs go to.
	pool  string
	nodes []*localcluster.Node
}

// newUser has edit in a new namespace, and a node of each machine.
func newUser(t *testing.T, machines ...string) *user {
	t.Helper()
	n := teams.Add(1)
	u := &user{t: t, namespace: fmt.Sprint("team", n), pool: fmt.Sprint("pool", n)}
	must(t, cluster.CreateNamespace(t.Context(), u.namespace, nil))
	for i, machine := range machines {
		node, err := cluster.Kubelet.AddNode(t.Context(), localcluster.NodeSpec{
			Name: fmt.Sprintf("gpu%d-%c", n, 'a'+i), Machine: machine, Labels: map[string]string{"pool": u.pool},
		})
		must(t, err)
		u.nodes = append(u.nodes, node)
	}
	return u.colleague("edit")
}

// colleague is another user of the namespace, with this role there.
func (u *user) colleague(role string) *user {
	u.t.Helper()
	other := *u
	other.name = fmt.Sprint(role, teams.Add(1))
	config, err := cluster.UserConfig(other.name)
	must(u.t, err)
	other.kubeconfig, err = cluster.WriteKubeconfig(config, u.namespace)
	must(u.t, err, cluster.Grant(u.t.Context(), other.name, role, u.namespace))
	eventually(u.t, "the role counts", func() bool { return other.may("list", "gpujob.dev", "gpujobs") })
	return &other
}

// neighbour has a namespace of their own and shares the nodes.
func (u *user) neighbour() *user {
	other := newUser(u.t)
	other.pool, other.nodes = u.pool, u.nodes
	return other
}

func (u *user) withInventory() *user {
	other := u.colleague("edit")
	must(u.t, cluster.Grant(u.t.Context(), other.name, "gpujob-inventory-reader", ""))
	eventually(u.t, "the inventory role counts", func() bool { return other.may("list", "", "nodes") })
	return other
}

func (u *user) admin() *user {
	other := *u
	other.name = "admin"
	var err error
	other.kubeconfig, err = cluster.WriteKubeconfig(cluster.Config, u.namespace)
	must(u.t, err)
	return &other
}

func (u *user) may(verb, group, resource string) bool {
	resource, subresource, _ := strings.Cut(resource, "/")
	review, err := cluster.Kube.AuthorizationV1().SubjectAccessReviews().Create(u.t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: u.name, ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: u.namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource,
		}},
	}, metav1.CreateOptions{})
	must(u.t, err)
	return review.Status.Allowed
}

// screen collects output that a test reads while it is written.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// command is a run of the plugin.
type command struct {
	t           *testing.T
	title       string
	out, errOut screen
	interrupt   context.CancelFunc
	done        chan struct{}
	status      int
}

// start splits line at spaces, and adds the last arguments as they are.
func (u *user) start(line string, last ...string) *command {
	return u.startOn(genericiooptions.IOStreams{In: strings.NewReader("")}, line, last...)
}

func (u *user) startOn(streams genericiooptions.IOStreams, line string, last ...string) *command {
	words := strings.Fields(line)
	if words[0] == "run" {
		words = slices.Insert(words, 1, "--image=example.com/train", "--node-selector=pool="+u.pool)
	}
	ctx, interrupt := context.WithTimeout(u.t.Context(), patience)
	c := &command{t: u.t, title: fmt.Sprint(u.name, "$ kubectl gpujob ", line, " ", strings.Join(last, " ")), interrupt: interrupt, done: make(chan struct{})}
	if streams.Out == nil {
		streams.Out = &c.out
	}
	streams.ErrOut = &c.errOut
	go func() {
		defer close(c.done)
		c.status = cli.Main(ctx, slices.Concat([]string{"kubectl-gpujob", words[0], "--kubeconfig", u.kubeconfig}, words[1:], last), streams)
	}()
	return c
}

// ok runs a command that must succeed.
func (u *user) ok(line string, last ...string) *command {
	u.t.Helper()
	return u.start(line, last...).exits(0)
}

func (u *user) fails(line string, last ...string) *command {
	u.t.Helper()
	return u.start(line, last...).exits(1)
}

// soon repeats a command until its output has all the patterns.
func (u *user) soon(line string, patterns ...string) *command {
	u.t.Helper()
	var c *command
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		c = u.start(line)
		if <-c.done; c.missing(patterns) == "" || time.Now().After(deadline) {
			return c.exits(c.status).shows(patterns...)
		}
	}
}

func (c *command) all() string { return c.errOut.String() + c.out.String() }

func (c *command) exits(want int) *command {
	c.t.Helper()
	<-c.done
	c.interrupt()
	c.t.Logf("\n%s\n%s", c.title, c.all())
	if c.status != want {
		c.t.Fatalf("exit status %d, want %d", c.status, want)
	}
	return c
}

// matches reads a space as any run of spaces, so that tables may widen.
func (c *command) matches(pattern string) bool {
	return regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +")).MatchString(c.all())
}

func (c *command) missing(patterns []string) string {
	for _, pattern := range patterns {
		if !c.matches(pattern) {
			return pattern
		}
	}
	return ""
}

// shows waits, if the command still runs, until its output has all the patterns.
func (c *command) shows(patterns ...string) *command {
	c.t.Helper()
	for c.missing(patterns) != "" {
		select {
		case <-c.done:
			if pattern := c.missing(patterns); pattern != "" {
				c.t.Fatalf("no %q in\n%s\n%s", pattern, c.title, c.all())
			}
		case <-time.After(20 * time.Millisecond):
		}
	}
	return c
}

func (c *command) hides(patterns ...string) *command {
	c.t.Helper()
	for _, pattern := range patterns {
		if c.matches(pattern) {
			c.t.Errorf("%q shows in\n%s\n%s", pattern, c.title, c.all())
		}
	}
	return c
}

func (u *user) job(name string) *v1alpha1.GPUJob {
	u.t.Helper()
	job, err := cluster.Jobs.GPUJobV1alpha1().GPUJobs(u.namespace).Get(u.t.Context(), name, metav1.GetOptions{})
	must(u.t, err)
	return job
}

func (u *user) reaches(name string, phase v1alpha1.Phase) (job *v1alpha1.GPUJob) {
	u.t.Helper()
	eventually(u.t, fmt.Sprint(name, " is ", phase), func() bool {
		var err error
		job, err = cluster.Jobs.GPUJobV1alpha1().GPUJobs(u.namespace).Get(u.t.Context(), name, metav1.GetOptions{})
		return err == nil && job.Status.Phase == phase && job.Status.ObservedGeneration == job.Generation
	})
	return job
}

// end makes one worker of a running job exit.
func (u *user) end(name string, rank int, code int32, output string) {
	u.t.Helper()
	pod := u.reaches(name, v1alpha1.PhaseRunning).Status.Workers[rank].Pod
	must(u.t, cluster.Kubelet.Exit(u.namespace, pod, localcluster.Exit{ExitCode: code, Output: output}))
}

func (u *user) steer(change func(*corev1.Pod, *localcluster.Behaviour)) {
	cluster.Kubelet.Steer(u.namespace, change)
}

func (u *user) kubectl(stdin string, args ...string) string {
	u.t.Helper()
	out, err := cluster.Kubectl(u.t.Context(), stdin, append([]string{"--kubeconfig", u.kubeconfig}, args...)...)
	must(u.t, err)
	return out
}

func typed(in io.Reader) genericiooptions.IOStreams { return genericiooptions.IOStreams{In: in} }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if err := wait.PollUntilContextTimeout(t.Context(), 30*time.Millisecond, patience, true, func(context.Context) (bool, error) { return holds(), nil }); err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}
