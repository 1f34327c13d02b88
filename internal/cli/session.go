package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/gpujob/gpujob/internal/display"
	"github.com/gpujob/gpujob/internal/version"
	"github.com/gpujob/gpujob/pkg/generated/clientset/versioned"
	typed "github.com/gpujob/gpujob/pkg/generated/clientset/versioned/typed/gpujob/v1alpha1"
)

// session is what every command has: the user's streams and, once connected, cluster.
type session struct {
	genericiooptions.IOStreams
	flags *genericclioptions.ConfigFlags

	config    *rest.Config
	kube      kubernetes.Interface
	gpujobs   versioned.Interface
	metadata  metadata.Interface
	namespace string
	// skew is how far the server's clock is ahead of this machine's.
	skew atomic.Int64

	mu       sync.Mutex // keeps the lines of concurrent log streams whole
	writeErr error
	noted    sync.Map
}

func newSession(streams genericiooptions.IOStreams) *session {
	return &session{IOStreams: streams, flags: genericclioptions.NewConfigFlags(true)}
}

func (s *session) connect() error {
	if s.gpujobs != nil {
		return nil
	}
	config, err := s.flags.ToRESTConfig()
	if err != nil {
		return err
	}
	if s.namespace, _, err = s.flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return err
	}
	config.UserAgent = "kubectl-gpujob/" + version.String()
	config.QPS, config.Burst = 100, 300 // an array or a selector may name thousands of jobs
	config.WarningHandler = s
	s.config = rest.CopyConfig(config)

	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return clockReader{next, s} })
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	if s.kube, err = kubernetes.NewForConfigAndClient(config, client); err != nil {
		return err
	}
	if s.metadata, err = metadata.NewForConfigAndClient(config, client); err != nil {
		return err
	}
	s.gpujobs, err = versioned.NewForConfigAndClient(config, client)
	return err
}

// connected makes the body of a command that needs the cluster.
func (s *session) connected(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := s.connect(); err != nil {
			return err
		}
		return run(cmd, args)
	}
}

func (s *session) jobs(namespace string) typed.GPUJobInterface {
	return s.gpujobs.GPUJobV1alpha1().GPUJobs(namespace)
}

// secretMetadata reads and changes Secrets without fetching their data.
func (s *session) secretMetadata() metadata.ResourceInterface {
	return s.metadata.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(s.namespace)
}

// uninterrupted is for writes that must be finished even after Ctrl-C. A second one ends the process.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
}

// now is the time by the cluster's clock, which wrote every time that it is compared with.
func (s *session) now() time.Time { return time.Now().Add(time.Duration(s.skew.Load())) }

// clockSlack is the skew that goes unnoticed: the Date header has whole seconds, and was a while on its way.
const clockSlack = 5 * time.Second

type clockReader struct {
	next http.RoundTripper
	s    *session
}

func (c clockReader) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		skew := time.Until(date)
		if skew.Abs() < clockSlack {
			skew = 0
		}
		c.s.skew.Store(int64(skew))
	}
	return resp, nil
}

// write sends text as it is. The first failure to write a result fails the command.
func (s *session) write(to io.Writer, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := io.WriteString(to, text); err != nil && s.writeErr == nil {
		s.writeErr = err
	}
}

func (s *session) writeError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writeErr
}

// say prints one line of a command's result.
func (s *session) say(format string, args ...any) {
	s.write(s.Out, display.Line(fmt.Sprintf(format, args...))+"\n")
}

// tell prints one line beside the result: progress, or a hint.
func (s *session) tell(format string, args ...any) {
	s.write(s.ErrOut, display.Line(fmt.Sprintf(format, args...))+"\n")
}

// note says, once, why a result is not the whole picture.
func (s *session) note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if _, said := s.noted.LoadOrStore(text, true); !said {
		s.tell("note: %s", text)
	}
}

// HandleWarningHeader passes on the API server's warnings.
func (s *session) HandleWarningHeader(_ int, _, text string) { s.note("%s", text) }

func (s *session) table() *display.Table { return &display.Table{Coloured: coloured(s.Out)} }

func coloured(stream any) bool {
	_, ok := terminal(stream)
	return ok && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// terminal returns the descriptor of a stream that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}
