package slurm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxScriptBytes keeps a script within the 128 KiB that Linux allows one variable.
const MaxScriptBytes = 100 << 10

// Script is a batch script.
type Script struct {
	Text string
	// Settings are those of its #SBATCH lines.
	Settings Settings
	// Notes say what in it will not do what it seems to.
	Notes []string
}

// ParseScript reads the #SBATCH lines that come before the first command.
func ParseScript(text string) (*Script, error) {
	s := &Script{Text: strings.ReplaceAll(text, "\r\n", "\n")}
	switch {
	case len(text) > MaxScriptBytes:
		return nil, fmt.Errorf("it is larger than %d KiB; send the bulk of it with --code", MaxScriptBytes>>10)
	case !strings.HasPrefix(text, "#!"):
		return nil, errors.New("it is not a batch script: the first line must name an interpreter, as in #!/bin/bash")
	case !strings.Contains(text, "\n") && strings.Contains(text, "\r"):
		return nil, errors.New("its lines end in carriage returns; save it with Unix line ends")
	}
	var unread []string
	inHeader, otherScheduler := true, 0
	lines := strings.Split(s.Text, "\n")
	for i, line := range lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("line %d is not UTF-8 text, which Kubernetes cannot carry", i+1)
		}
		directive, isDirective := strings.CutPrefix(line, "#SBATCH")
		switch trimmed := strings.TrimSpace(line); {
		case isDirective && inHeader:
			if err := s.addDirective(directive, i+1); err != nil {
				return nil, fmt.Errorf("line %d: %w", i+1, err)
			}
		case strings.HasPrefix(trimmed, "#SBATCH"):
			unread = append(unread, fmt.Sprint(i+1))
		case inHeader && (strings.HasPrefix(line, "#PBS ") || strings.HasPrefix(line, "#BSUB ")):
			otherScheduler = i + 1
		case trimmed != "" && trimmed[0] != '#':
			inHeader = false
		}
	}
	if otherScheduler > 0 && len(s.Settings) == 0 {
		return nil, fmt.Errorf("line %d is for PBS or LSF, and only #SBATCH lines are read", otherScheduler)
	} else if otherScheduler > 0 {
		s.Notes = append(s.Notes, "ignored the #PBS and #BSUB lines")
	}
	if len(unread) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("ignored #SBATCH on line %s, as Slurm does: it must begin its line, and come before the first command", strings.Join(unread, ", ")))
	}
	s.noteCommands(lines)
	return s, nil
}

func (s *Script) addDirective(text string, line int) error {
	words, err := splitDirective(text)
	if err != nil {
		return err
	}
	settings, rest, err := parseOptions(BatchOptions, words)
	switch {
	case err != nil:
		return err
	case settings.Has("wrap"):
		return errors.New("--wrap takes the place of a script, so it cannot be in one")
	case len(rest) > 0 && slices.Contains([]string{"hetjob", "packjob", ":"}, rest[0]):
		return errors.New("a heterogeneous job cannot be run; write a GPUJob with roles")
	case len(rest) > 0:
		return fmt.Errorf("%q is not an option; a comment starts with #, and a value with spaces needs quotes", rest[0])
	}
	for _, setting := range settings {
		setting.Line = line
		s.Settings = append(s.Settings, setting)
	}
	return nil
}

// splitDirective knows quotes and backslashes. Unlike in a shell, # starts a comment even within a word.
func splitDirective(text string) (words []string, err error) {
	var word strings.Builder
	var quote rune
	var inWord, escaped bool
	for _, r := range text + " " {
		switch {
		case escaped:
			word.WriteRune(r)
			escaped = false
		case r == '\\':
			escaped, inWord = true, true
		case r == quote:
			quote = 0
		case quote != 0:
			word.WriteRune(r)
		case r == '"' || r == '\'':
			quote, inWord = r, true
		case r == '#' || unicode.IsSpace(r):
			if inWord {
				words = append(words, word.String())
			}
			if r == '#' {
				return words, nil
			}
			word.Reset()
			inWord = false
		default:
			word.WriteRune(r)
			inWord = true
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("the quote %c is not closed", quote)
	} else if inWord {
		return nil, errors.New("a backslash does not continue the line; start the next with #SBATCH")
	}
	return words, nil
}

var clusterCommand = regexp.MustCompile("^(?:[^#]*[;&|(`])?\\s*(module|sbatch|salloc|squeue|scancel|sacct|sinfo|sstat|sbcast|srun|scontrol)\\s(.*)")

// noteCommands warns now of what would fail only once the job has waited for its turn.
// It refuses nothing, because only a shell can tell whether a line runs.
func (s *Script) noteCommands(lines []string) {
	seen := map[string]bool{}
	for i, line := range lines {
		m := clusterCommand.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		command, words := m[1], strings.Fields(m[2])
		for next := i + 1; len(words) > 0 && words[len(words)-1] == `\` && next < len(lines); next++ {
			words = append(words[:len(words)-1], strings.Fields(lines[next])...)
		}
		var note string
		switch command {
		case "srun":
			settings, _, _ := parseOptions(stepOptions, words) // What it cannot read may be the shell's.
			if _, err := judgeStep(settings); err != nil {
				note = "srun will fail: " + strings.Split(err.Error(), "\n")[0]
			}
		case "scontrol":
			if !slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "host") }) {
				note = "scontrol will fail: it has only 'show hostnames' and 'show hostlist'"
			}
		case "module":
			note = "module will fail unless the image has it; the image must hold the software"
		default:
			note = command + " will fail: a job has only srun and scontrol"
		}
		if note != "" && !seen[note] {
			seen[note], s.Notes = true, append(s.Notes, fmt.Sprintf("line %d: %s", i+1, note))
		}
	}
}
