package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const sample = "testdata/small.csv"

func TestTheSampleWaitsAsTheRulesSay(t *testing.T) {
	// Wide waits from hour 1 to hour 4 and runs until hour 6. Long waits for that,
	// and so does short, unless its limit shows that it will be gone by then.
	for args, want := range map[string]summary{
		"-nodes 2 " + sample:                              {Jobs: 5, LargeJobs: 1, MeanWaitHours: 2.2, MaxWaitHours: 4, LargeMeanWaitHours: 3, LargeMaxWaitHours: 3},
		"-nodes 2 -limit-factor 2 " + sample:              {Jobs: 5, LargeJobs: 1, MeanWaitHours: 1.4, MaxWaitHours: 4, LargeMeanWaitHours: 3, LargeMaxWaitHours: 3},
		"-nodes 2 -policy fifo " + sample:                 {Jobs: 5, LargeJobs: 1, MeanWaitHours: 2.2, MaxWaitHours: 4, LargeMeanWaitHours: 3, LargeMaxWaitHours: 3},
		"-nodes 2 -policy easy -limit-factor 2 " + sample: {Jobs: 5, LargeJobs: 1, MeanWaitHours: 1.4, MaxWaitHours: 4, LargeMeanWaitHours: 3, LargeMaxWaitHours: 3},
		// Here long starts when short ends, at hour 2.5, and keeps wide out for ten hours.
		"-nodes 2 -policy greedy " + sample: {Jobs: 5, LargeJobs: 1, MeanWaitHours: 2.4, MaxWaitHours: 11.5, LargeMeanWaitHours: 11.5, LargeMaxWaitHours: 11.5},
		sample + " -nodes 5":                {Jobs: 5, LargeJobs: 1},
	} {
		var out bytes.Buffer
		var got summary
		if err := run(strings.Fields(args), &out, io.Discard); err != nil {
			t.Fatal(err)
		}
		if err := json.Unmarshal(out.Bytes(), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v), want %+v", args, got, err, want)
		}
	}
}

func TestWithoutLimitsTheSchedulerCannotKnowARunTime(t *testing.T) {
	trace := readSample(t)
	before, err := replay(trace, 2, 0, nil)
	if err != nil {
		t.Fatal(err)
	}
	trace[3].duration, trace[4].duration = trace[4].duration, time.Second
	if after, err := replay(trace, 2, 0, nil); err != nil || !slices.Equal(before, after) {
		t.Errorf("the last jobs' run times changed the waits from %v to %v (%v)", before, after, err)
	}
}

func TestAReclaimedJobLosesTenMinutesAndWaitsAgain(t *testing.T) {
	// The owner comes at 1 h and runs for 2 h. The borrower then has 70 minutes left, and its second job follows at 4 h 10 min.
	path := t.TempDir() + "/teams.csv"
	const trace = "submission_time,duration,num_gpu,team\n0,7200,8,guest\n3600,7200,8,owner\n7200,60,8,guest\n"
	if err := os.WriteFile(path, []byte(trace), 0o600); err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	var got summary
	if err := run([]string{"-nodes", "1", "-guarantees", "owner=8", path}, &out, io.Discard); err != nil {
		t.Fatal(err)
	}
	want := map[string]teamSummary{"owner": {0}, "guest": {rounded((2 + 2 + 1.0/6) / 2)}}
	if err := json.Unmarshal(out.Bytes(), &got); err != nil || !reflect.DeepEqual(got.Teams, want) {
		t.Errorf("got %v (%v), want %v", got.Teams, err, want)
	}
}

func readSample(t *testing.T) []traceJob {
	t.Helper()
	data, err := os.ReadFile(sample)
	if err != nil {
		t.Fatal(err)
	}
	trace, err := parseTrace(data)
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func TestATraceIsReadAsSpreadsheetsSaveIt(t *testing.T) {
	const plain = "submission_time,duration,num_gpu\n10,1200,8\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(plain)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"a BOM and CRLF":       "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":               string(wide),
		"semicolons":           strings.ReplaceAll(plain, ",", ";"),
		"tabs":                 strings.ReplaceAll(plain, ",", "\t"),
		"a title, empty rows":  "My jobs\n\n" + plain + ",,\n",
		"other columns, order": "Num GPU, user, Duration, Submission Time\n8.0, \"a, b\", 1.2e3, 10\n",
	} {
		got, err := parseTrace([]byte(text))
		if err != nil || len(got) != 1 || got[0].submitted != 10*time.Second || got[0].duration != 20*time.Minute || got[0].gpus != 8 {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestABadTraceIsRefusedWithItsLineAndCause(t *testing.T) {
	const header = "submission_time,duration,num_gpu\n"
	for text, want := range map[string]string{
		"":                              "no column submission_time or duration or num_gpu",
		"submission_time,duration\n1,2": "no column num_gpu;",
		"duration," + header:            "the column duration twice",
		header:                          "no jobs",
		header + "1,2,3\n1,2":           "line 3: there are 2 fields, but the header has 3",
		header + "1,2,000,3":            "line 2: there are 4 fields",
		"id," + header + "Total,1,2,3":  "a row of totals",
		"team," + header + " ,1,2,3":    "line 2: team is empty",
		"user,user," + header:           "the column user twice",
		header + "1,NaN,3":              `line 2: duration is "NaN"`,
		header + "-1,2,3":               `submission_time is "-1"`,
		header + "1700000000000,2,3":    "too large; times are in seconds",
		header + "1,2,0.5":              "num_gpu is 0.5; it must be a whole number",
		header + "1,\"2,3":              "line 2",
		"num_gpu;duration;submission_time\n1;1.200;0": "may be thousands or a fraction",
	} {
		if _, err := parseTrace([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestBadArgumentsAreRefusedWithTheCause(t *testing.T) {
	for args, want := range map[string]string{
		sample:                                            "-nodes must be",
		"-nodes 2":                                        "want one trace, got 0",
		"-nodes 1 " + sample:                              "line 4: the job of 16 GPUs needs -nodes 2 or more",
		"-nodes 2 -limit-factor 0.5 " + sample:            "at least 1",
		"-nodes 2 -policy best " + sample:                 "must be gpujob, fifo",
		"-nodes 2 -policy easy " + sample:                 "give -limit-factor",
		"-nodes 2 -guarantees a=8 " + sample:              `names the team "a", but no row`,
		"-nodes 2 -guarantees a=8,b " + sample:            `"b" is not TEAM=GPUS`,
		"-nodes 2 -guarantees a=8,a=1 " + sample:          "named twice",
		"-nodes 2 -guarantees a=8 -policy fifo " + sample: "knows no guarantees",
		"-nodes 2 missing.csv":                            "missing.csv",
	} {
		if err := run(strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
