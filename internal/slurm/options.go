// Package slurm says what a Slurm batch script asks for, and what it and its steps are told. Each of Slurm's
// options is honoured, or is ignored with a note, or is refused because the result would differ.
// The package is pure, and links nothing of Kubernetes, since gpujob-init uses it too.
package slurm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Setting is one option as it was given.
type Setting struct {
	// Name is the option's long name.
	Name, Value string
	// Line is its line in the script, or 0 on a command line.
	Line int
}

// Present is the value of an option that was given without one.
const Present = "true"

func (s Setting) String() string {
	text := "--" + s.Name
	if s.Value != Present {
		text += "=" + s.Value
	}
	if s.Line > 0 {
		text += fmt.Sprintf(" (line %d)", s.Line)
	}
	return text
}

// Settings are in the order given. The last of a name counts, and an empty value unsets it.
type Settings []Setting

func (all Settings) find(name string) (Setting, bool) {
	for _, s := range slices.Backward(all) {
		if s.Name == name {
			return s, s.Value != ""
		}
	}
	return Setting{}, false
}

// Value is empty for an option that is not set.
func (all Settings) Value(name string) string {
	s, _ := all.find(name)
	return s.Value
}

// Has reports whether an option is set.
func (all Settings) Has(name string) bool { return all.Value(name) != "" }

// alternatives are ways to say one thing.
var alternatives = [][]string{
	{"gres", "gpus", "gpus-per-node"}, {"cpus-per-task", "cpus-per-gpu"}, {"mem", "mem-per-cpu", "mem-per-gpu"}, {"requeue", "no-requeue"},
}

// Override returns the settings that count. One of over also replaces its alternatives.
func (all Settings) Override(over Settings) Settings {
	kept := slices.DeleteFunc(slices.Clone(all), func(s Setting) bool {
		return slices.ContainsFunc(alternatives, func(names []string) bool {
			return slices.Contains(names, s.Name) && slices.ContainsFunc(names, over.Has)
		})
	})
	var result Settings
	for _, s := range append(kept, over...) {
		if result = slices.DeleteFunc(result, func(old Setting) bool { return old.Name == s.Name }); s.Value != "" {
			result = append(result, s)
		}
	}
	return result
}

// judge returns a note for each reason to ignore settings, and an error for those that are refused.
func (all Settings) judge(options []Option) (notes []string, err error) {
	var reasons []string
	ignored := map[string][]string{}
	for _, s := range all {
		o, _ := findOption(options, s.Name) // The parser has found it already.
		switch {
		case o.refused != "":
			err = errors.Join(err, fmt.Errorf("%s is refused: %s", s, o.refused))
		case o.ignored != "":
			if ignored[o.ignored] = append(ignored[o.ignored], "--"+s.Name); !slices.Contains(reasons, o.ignored) {
				reasons = append(reasons, o.ignored)
			}
		}
	}
	for _, reason := range reasons {
		notes = append(notes, fmt.Sprintf("ignored %s: %s", strings.Join(ignored[reason], ", "), reason))
	}
	return notes, err
}

// parseOptions reads words as getopt_long does, up to the first that is no option.
func parseOptions(options []Option, words []string) (settings Settings, rest []string, err error) {
	for len(words) > 0 && strings.HasPrefix(words[0], "-") && words[0] != "-" {
		word := words[0]
		if words = words[1:]; word == "--" {
			break
		}
		var o Option
		var value string
		var attached bool
		if long, ok := strings.CutPrefix(word, "--"); ok {
			long, value, attached = strings.Cut(long, "=")
			if o, err = findOption(options, long); err != nil {
				return settings, nil, err
			}
		} else {
			i := slices.IndexFunc(options, func(o Option) bool { return o.Short == word[1:2] })
			if i < 0 {
				return settings, nil, fmt.Errorf("%s is not an option", word)
			}
			o, value, attached = options[i], word[2:], len(word) > 2
			if attached && o.Takes == NoValue { // More letters follow, as in -lu.
				words, attached = slices.Insert(slices.Clone(words), 0, "-"+value), false
			}
		}
		switch {
		case attached && o.Takes == NoValue:
			return settings, nil, fmt.Errorf("--%s takes no value", o.Name)
		case attached:
		case o.Takes != Value:
			value = Present
		case len(words) == 0:
			return settings, nil, fmt.Errorf("--%s needs a value", o.Name)
		default:
			value, words = words[0], words[1:]
		}
		settings = append(settings, Setting{Name: o.Name, Value: value})
	}
	return settings, words, nil
}

// formerNames still work in Slurm.
var formerNames = map[string]string{"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "cpu_bind": "cpu-bind", "mem_bind": "mem-bind"}

// findOption takes a long name, or the beginning of just one.
func findOption(options []Option, name string) (found Option, err error) {
	if current, ok := formerNames[name]; ok {
		name = current
	}
	var near []string
	for _, o := range options {
		if o.Name == name {
			return o, nil
		} else if strings.HasPrefix(o.Name, name) {
			found, near = o, append(near, "--"+o.Name)
		}
	}
	switch len(near) {
	case 0:
		return Option{}, fmt.Errorf("--%s is not an option", name)
	case 1:
		return found, nil
	}
	return Option{}, fmt.Errorf("--%s could be %s", name, strings.Join(near, " or "))
}
