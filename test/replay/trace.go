package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxSeconds, about 127 years, admits Unix times and keeps sums within a Duration.
	maxSeconds = 4e9
	maxGPUs    = 4096
)

var (
	columns = [...]string{"submission_time", "duration", "num_gpu"}
	// nameColumns are optional.
	nameColumns = [...]string{"team", "user"}
	number      = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	// grouped is a thousand in some countries and a fraction in others.
	grouped = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)
)

// traceJob is one row of a trace.
type traceJob struct {
	line                int
	submitted, duration time.Duration
	gpus                int
	team, user          string
}

// parseTrace returns the jobs in order of submission.
func parseTrace(data []byte) ([]traceJob, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	rows, header, err := findHeader(data)
	if err != nil {
		return nil, err
	}
	var jobs []traceJob
	for {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if blank(row) {
			continue
		}
		line, _ := rows.FieldPos(0)
		job, err := parseRow(header, row, rows.Comma)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		job.line = line
		jobs = append(jobs, job)
	}
	if len(jobs) == 0 {
		return nil, errors.New("there are no jobs below the header")
	}
	slices.SortStableFunc(jobs, func(a, b traceJob) int { return cmp.Compare(a.submitted, b.submitted) })
	return jobs, nil
}

// findHeader finds the row that names the columns, which also settles the
// delimiter, and returns a reader of the rows below it.
func findHeader(data []byte) (*csv.Reader, []string, error) {
	missing := columns[:]
	for _, delimiter := range ",;\t|" {
		rows := csv.NewReader(bytes.NewReader(data))
		rows.Comma, rows.FieldsPerRecord, rows.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
		for range 20 {
			row, err := rows.Read()
			if errors.Is(err, io.EOF) {
				break
			}
			for i, name := range row {
				row[i] = strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(strings.TrimSpace(name)))
			}
			absent := slices.DeleteFunc(slices.Clone(columns[:]), func(name string) bool { return slices.Contains(row, name) })
			if len(absent) == 0 {
				return rows, row, checkOnce(row)
			} else if len(absent) < len(missing) {
				missing = absent
			}
		}
	}
	return nil, nil, fmt.Errorf("the header has no column %s; a trace is CSV with the columns %s", strings.Join(missing, " or "), strings.Join(columns[:], ", "))
}

func checkOnce(header []string) error {
	for _, name := range slices.Concat(columns[:], nameColumns[:]) {
		if slices.Contains(header[slices.Index(header, name)+1:], name) {
			return fmt.Errorf("the header has the column %s twice", name)
		}
	}
	return nil
}

func parseRow(header, row []string, delimiter rune) (traceJob, error) {
	if len(row) > len(header) && !blank(row[len(header):]) || len(row) < len(header) && !blank(header[len(row):]) {
		return traceJob{}, fmt.Errorf("there are %d fields, but the header has %d", len(row), len(header))
	}
	if strings.EqualFold(strings.TrimSpace(row[0]), "total") {
		return traceJob{}, errors.New("this is a row of totals, not a job; remove it")
	}
	var values [len(columns)]float64
	for i, name := range columns {
		text := strings.TrimSpace(row[slices.Index(header, name)])
		value, err := strconv.ParseFloat(text, 64)
		switch {
		case !number.MatchString(text):
			return traceJob{}, fmt.Errorf("%s is %q; write a plain number of at least 0, such as 1200 or 1200.5", name, text)
		case delimiter == ';' && grouped.MatchString(text):
			return traceJob{}, fmt.Errorf("%s is %q, which in a file with semicolons may be thousands or a fraction; write it without grouping, or split fields by commas", name, text)
		case err != nil || value > maxSeconds:
			return traceJob{}, fmt.Errorf("%s is %s, which is too large; times are in seconds", name, text)
		}
		values[i] = value
	}
	gpus := int(values[2])
	if float64(gpus) != values[2] || gpus < 1 || gpus > maxGPUs {
		return traceJob{}, fmt.Errorf("num_gpu is %v; it must be a whole number from 1 to %d", values[2], maxGPUs)
	}
	var names [len(nameColumns)]string
	for i, name := range nameColumns {
		if at := slices.Index(header, name); at >= 0 {
			names[i] = strings.TrimSpace(row[at])
		}
	}
	if names[0] == "" && slices.Contains(header, "team") {
		return traceJob{}, errors.New("team is empty; name one in every row, or leave the column out")
	}
	return traceJob{submitted: seconds(values[0]), duration: seconds(values[1]), gpus: gpus, team: names[0], user: names[1]}, nil
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func blank(row []string) bool { return strings.TrimSpace(strings.Join(row, "")) == "" }
