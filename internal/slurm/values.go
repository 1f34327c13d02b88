package slurm

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// reader parses the values of settings, and collects their errors. One that is not set gives the zero value.
type reader struct {
	Settings
	err error
}

func (r *reader) fail(format string, args ...any) {
	r.err = errors.Join(r.err, fmt.Errorf(format, args...))
}

// show names a setting in a message.
func (r *reader) show(name string) Setting {
	s, _ := r.find(name)
	return s
}

func read[T any](r *reader, name string, parse func(string) (T, error)) (value T) {
	s, ok := r.find(name)
	if !ok {
		return value
	}
	value, err := parse(s.Value)
	if err != nil && strings.Contains(s.Value, "$") {
		err = errors.New("variables are not expanded here, as in Slurm; give the option on the command line")
	}
	if err != nil {
		r.fail("%s: %w", s, err)
	}
	return value
}

// oneOf refuses settings that exclude each other.
func (r *reader) oneOf(names ...string) {
	if given := slices.DeleteFunc(names, func(name string) bool { return !r.Has(name) }); len(given) > 1 {
		r.fail("%s and %s cannot both be given", r.show(given[0]), r.show(given[1]))
	}
}

// maxCount keeps the product of any three counts within an int64.
const maxCount = 1 << 16

func parseNumber(text string) (int, error) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n > maxCount {
		return 0, fmt.Errorf("%q is not a whole number up to %d", text, maxCount)
	}
	return int(n), nil
}

func parseCount(text string) (int, error) {
	n, err := parseNumber(text)
	if err == nil && n == 0 {
		err = errors.New("it must be at least 1")
	}
	return n, err
}

// parseNodes gives the least of a range such as 2-4.
func parseNodes(text string) (int, error) {
	first, last, isRange := strings.Cut(text, "-")
	least, err := parseCount(first)
	if err != nil || !isRange {
		return least, err
	}
	most, err := parseCount(last)
	if err == nil && most < least {
		err = errors.New("the range runs backwards")
	}
	return least, err
}

var sizeForm = regexp.MustCompile(`(?i)^(\d{1,9})(?:([KMGT])(?:i?B)?)?$`)

// parseMiB reads a size. Slurm's units are binary, and M is the default.
func parseMiB(text string) (int64, error) {
	m := sizeForm.FindStringSubmatch(text)
	if m == nil {
		return 0, errors.New("write a whole number with K, M, G or T, such as 64G")
	}
	n, _ := strconv.ParseInt(m[1], 10, 64) // It is a few digits.
	size := (n<<map[string]int{"K": 0, "": 10, "M": 10, "G": 20, "T": 30}[strings.ToUpper(m[2])] + 1023) >> 10
	if size > 1<<30 {
		return 0, errors.New("it is more than 1024T")
	}
	return size, nil
}

var timeForm = regexp.MustCompile(`^(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})$`)

// parseSeconds reads a time limit, and gives 0 for none. Slurm rounds it up to minutes.
func parseSeconds(text string) (int32, error) {
	if slices.Contains([]string{"-1", "infinite", "unlimited"}, strings.ToLower(text)) {
		return 0, nil
	}
	m := timeForm.FindStringSubmatch(text)
	if m == nil {
		return 0, errors.New("write MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]")
	}
	fields, units := strings.Split(m[2], ":"), []int64{3600, 60, 1}
	if m[1] == "" && len(fields) < 3 {
		units = units[1:]
	}
	days, _ := strconv.ParseInt(m[1], 10, 64) // None is 0.
	total := days * 86400
	for i, field := range fields {
		n, _ := strconv.ParseInt(field, 10, 64)
		total += n * units[i]
	}
	if total = (total + 59) / 60 * 60; total > math.MaxInt32 {
		return 0, errors.New("it is longer than 68 years")
	}
	return int32(total), nil
}

// gpus is a number of GPUs, and their type if one is named.
type gpus struct {
	count int
	model string
}

// parseGPUs reads [TYPE:]COUNT.
func parseGPUs(text string) (gpus, error) {
	if strings.Contains(text, ",") {
		return gpus{}, errors.New("a job's GPUs are all of one type")
	}
	model, count, typed := strings.Cut(text, ":")
	if !typed {
		model, count = "", text
	}
	n, err := parseNumber(count)
	if migProfile.MatchString(model) {
		err = errors.New("that is a MIG slice; ask for no GPUs, and add --resource nvidia.com/mig-PROFILE=N")
	}
	return gpus{n, model}, err
}

var migProfile = regexp.MustCompile(`\dg\.\d+gb`)

// parseGRES reads gpu[:TYPE][:COUNT], or none.
func parseGRES(text string) (gpus, error) {
	if strings.EqualFold(text, "none") {
		return gpus{}, nil
	}
	for entry := range strings.SplitSeq(text, ",") {
		if name, _, _ := strings.Cut(strings.TrimPrefix(entry, "gres/"), ":"); name != "gpu" {
			return gpus{}, fmt.Errorf("only gpu is known here, not %q; ask for other devices with --resource", name)
		}
	}
	switch _, rest, _ := strings.Cut(text, ":"); {
	case strings.Contains(text, ","):
		return parseGPUs(text)
	case rest == "":
		return gpus{count: 1}, nil
	case !strings.Contains(rest, ":") && strings.ContainsFunc(rest, isLetter) && !strings.Contains(rest, "$"):
		return parseGPUs(rest + ":1")
	default:
		return parseGPUs(rest)
	}
}

func isLetter(r rune) bool { return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' }

// parseCyclic reads --distribution. What follows a colon is about cores.
func parseCyclic(text string) (bool, error) {
	method, _, _ := strings.Cut(strings.ToLower(text), ":")
	method, _, _ = strings.Cut(method, ",")
	if !slices.Contains([]string{"*", "block", "cyclic", "nopack"}, method) || slices.Contains(strings.Split(strings.ToLower(text), ","), "pack") {
		return false, errors.New("tasks are spread evenly, as block or cyclic")
	}
	return method == "cyclic", nil
}

// Signal is the value of sbatch's --signal.
type Signal struct {
	// Number is Linux's, or 0 for no signal.
	Number int
	// Seconds is how long before SIGTERM it comes.
	Seconds int
	// ToScript sends it to the script alone, and not to the tasks.
	ToScript bool
}

// signals are those that srun passes on, with their numbers on Linux.
var signals = map[string]int{"HUP": 1, "INT": 2, "QUIT": 3, "USR1": 10, "USR2": 12, "TERM": 15}

var signalForm = regexp.MustCompile(`^(?:([BR]{1,2}):)?(?:SIG)?(\w+)(?:@(\d{1,5}))?$`)

func parseSignal(text string) (Signal, error) {
	if m := signalForm.FindStringSubmatch(strings.ToUpper(text)); m != nil {
		for name, number := range signals {
			if m[2] == name || m[2] == strconv.Itoa(number) {
				seconds, err := strconv.Atoi(m[3])
				if err != nil {
					seconds = 60
				}
				return Signal{number, seconds, strings.Contains(m[1], "B")}, nil
			}
		}
	}
	return Signal{}, errors.New("write [B:]SIGNAL[@SECONDS], with HUP, INT, QUIT, USR1, USR2 or TERM")
}

// export is the value of --export.
type export struct {
	all bool
	// variables are NAME=VALUE, or NAME for the caller's value.
	variables []string
}

var exportItem = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^,])+`)

func parseExport(text string) (e export) {
	e.all = text == ""
	for _, item := range exportItem.FindAllString(text, -1) {
		switch strings.ToUpper(item) {
		case "ALL":
			e.all = true
		case "NONE", "NIL":
		default:
			if name, value, _ := strings.Cut(item, "="); len(value) > 1 && strings.ContainsAny(value[:1], `"'`) && value[0] == value[len(value)-1] {
				item = name + "=" + value[1:len(value)-1]
			}
			e.variables = append(e.variables, item)
		}
	}
	return e
}

// dependencies has the names of jobs by what is awaited of them.
type dependencies struct{ ok, any []string }

func parseDependencies(text string) (d dependencies, err error) {
	if strings.Contains(text, "?") {
		return d, errors.New("a job waits for all of its dependencies, so ? cannot be used")
	}
	for entry := range strings.SplitSeq(text, ",") {
		kind, list, typed := strings.Cut(entry, ":")
		if !typed && !slices.Contains([]string{"singleton", "afterok", "afterany"}, kind) {
			kind, list = "afterany", entry
		}
		names := map[string]*[]string{"afterok": &d.ok, "afterany": &d.any}[kind]
		if names == nil {
			return d, fmt.Errorf("%s has no equivalent; there are afterok:NAME and afterany:NAME", kind)
		}
		for name := range strings.SplitSeq(list, ":") {
			if strings.Trim(name, "0123456789_") == "" {
				return d, fmt.Errorf("jobs go by the names that --parsable prints, and %q is none", name)
			}
			*names = append(*names, strings.ReplaceAll(name, "_", "-")) // NAME_3 is one job of an array.
		}
	}
	return d, nil
}
