package usage

import (
	"encoding/json"
	"maps"
	"slices"
	"time"
)

// Others stands for the users, and then the namespaces, that a month has no room to name.
const Others = "(others)"

// These keep a month, with its FairShare, within the 1 MiB of a ConfigMap.
const (
	maxRowsPerNamespace = 400
	maxBytesWithUsers   = 600_000
	maxBytes            = 700_000
	// bytesOfDays is the most that a row takes beside its key.
	bytesOfDays = 400
)

// totals are the GPU-seconds of a month that can still change.
type totals struct {
	rows         map[Key][]int64
	rowsIn       map[string]int
	bytes        int
	needsStoring bool
}

func newTotals(rows []Row) *totals {
	t := &totals{rows: map[Key][]int64{}, rowsIn: map[string]int{}}
	for _, row := range rows {
		t.addRow(row.Key)
		t.rows[row.Key] = slices.Clone(row.GPUSeconds)
	}
	return t
}

func (t *totals) addRow(key Key) {
	t.rows[key] = nil
	t.rowsIn[key.Namespace]++
	t.bytes += sizeOf(key) + bytesOfDays
}

func sizeOf(value any) int {
	data, _ := json.Marshal(value) // It has only strings and finite numbers.
	return len(data)
}

func (t *totals) add(key Key, day time.Time, gpuSeconds int64) {
	has := func(key Key) bool { _, ok := t.rows[key]; return ok }
	if !has(key) && (t.bytes > maxBytesWithUsers || t.rowsIn[key.Namespace] >= maxRowsPerNamespace) {
		key.User = Others
	}
	if !has(key) && t.bytes > maxBytes {
		key = Key{Others, Others, Others}
	}
	if !has(key) {
		t.addRow(key)
	}
	days := t.rows[key]
	days = append(days, make([]int64, max(day.Day()-len(days), 0))...)
	days[day.Day()-1] += gpuSeconds
	t.rows[key], t.needsStoring = days, true
}

func (t *totals) sorted() []Row {
	rows := make([]Row, 0, len(t.rows))
	for _, key := range slices.SortedFunc(maps.Keys(t.rows), Key.compare) {
		rows = append(rows, Row{key, slices.Clone(t.rows[key])})
	}
	return rows
}
