//go:build unix

package runner

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/gpujob/gpujob/internal/slurm"
)

// streams are one task's input and output. Their files are all in srun's pod.
type streams struct {
	in          io.ReadCloser
	out, errOut *lineWriter
}

func (s streams) close() error {
	_ = s.in.Close() // It was only read.
	return errors.Join(s.out.flush(), s.errOut.flush())
}

// chooses reads a value of --input, --output or --error that names tasks and no file.
func chooses(value string, task int) (chosen, namesTasks bool) {
	if number, err := strconv.Atoi(value); err == nil {
		return number == task, true
	}
	all := value == "" || strings.EqualFold(value, "all")
	return all, all || strings.EqualFold(value, "none")
}

func openStreams(step *slurm.Step, tasks []slurm.Task) (all []streams, err error) {
	mode := os.O_TRUNC
	if step.Value("open-mode") == "append" {
		mode = 0
	}
	files := map[string]*os.File{}
	output := func(value string, number int, own *os.File) (*lineWriter, error) {
		w := &lineWriter{to: io.Discard, whole: step.Has("label") || len(tasks) > 1 && !step.Has("unbuffered")}
		if step.Has("label") {
			w.label = fmt.Sprintf("%*d: ", len(strconv.Itoa(len(tasks)-1)), number)
		}
		switch chosen, namesTasks := chooses(value, number); {
		case chosen:
			w.to = own
		case !namesTasks:
			name := tasks[number].FileName(value)
			if files[name] == nil {
				if files[name], err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND|mode, 0o666); err != nil {
					return nil, err
				}
			}
			w.to = files[name]
		}
		return w, nil
	}
	var readers []*io.PipeWriter
	for number, task := range tasks {
		s := streams{in: io.NopCloser(strings.NewReader(""))}
		switch chosen, namesTasks := chooses(step.Value("input"), number); {
		case chosen:
			from, to := io.Pipe()
			s.in, readers = from, append(readers, to)
		case !namesTasks:
			if s.in, err = os.Open(task.FileName(step.Value("input"))); err != nil {
				return nil, err
			}
		}
		if s.out, err = output(step.Value("output"), number, os.Stdout); err != nil {
			return nil, err
		}
		if s.errOut, err = output(cmp.Or(step.Value("error"), step.Value("output")), number, os.Stderr); err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	if len(readers) > 0 {
		go broadcast(os.Stdin, readers)
	}
	return all, nil
}

func broadcast(from io.Reader, to []*io.PipeWriter) {
	for buffer, err := make([]byte, 32<<10), error(nil); err == nil; {
		var n int
		n, err = from.Read(buffer)
		for _, task := range to {
			if n > 0 {
				_, _ = task.Write(buffer[:n]) // A task that has ended reads no more.
			}
			if err != nil {
				_ = task.Close()
			}
		}
	}
}

// maxLine is where a line is passed on although it has not ended.
const maxLine = 64 << 10

// lineWriter keeps the lines of tasks from mixing. It relies on a file's Write being one step.
type lineWriter struct {
	to    io.Writer
	label string
	// whole holds a line back until it ends. A progress bar's ends in a carriage return.
	whole   bool
	pending []byte
	err     error
}

// Write never fails, so that the task is not left waiting for a reader. flush returns the error.
func (w *lineWriter) Write(data []byte) (int, error) {
	w.pending = append(w.pending, data...)
	end := len(w.pending)
	if w.whole {
		if last := bytes.LastIndexAny(w.pending, "\r\n") + 1; end-last < maxLine {
			end = last
		}
	}
	w.pass(end)
	return len(data), nil
}

func (w *lineWriter) flush() error {
	w.pass(len(w.pending))
	return w.err
}

func (w *lineWriter) pass(end int) {
	text := w.pending[:end]
	if w.label != "" {
		text = nil
		for line := range bytes.Lines(w.pending[:end]) {
			if text = append(append(text, w.label...), line...); !bytes.HasSuffix(line, []byte("\n")) && !bytes.HasSuffix(line, []byte("\r")) {
				text = append(text, '\n')
			}
		}
	}
	if len(text) > 0 && w.err == nil {
		_, w.err = w.to.Write(text)
	}
	w.pending = append(w.pending[:0], w.pending[end:]...)
}
