package slurm

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// binding is the value of --gpu-bind. It picks for a task, by its number on its node, among the n GPUs that its step has there.
type binding func(task, n int) []int

func sequence(first, n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = first + i
	}
	return numbers
}

func bindNone(_, n int) []int { return sequence(0, n) }

// bindPerTask starts again at the first GPU when too few are left.
func bindPerTask(count int) binding {
	return func(task, n int) []int { return sequence(task%max(n/count, 1)*count, count) }
}

func bindSingle(tasksPerGPU int) binding {
	return func(task, n int) []int { return []int{task / tasksPerGPU % n} }
}

func parseBinding(text string) (binding, error) {
	kind, value, _ := strings.Cut(strings.TrimPrefix(text, "verbose,"), ":")
	switch kind {
	case "none", "verbose":
		return bindNone, nil
	case "per_task":
		count, err := parseCount(value)
		return bindPerTask(count), err
	case "single":
		count, err := parseCount(value)
		return bindSingle(count), err
	case "map_gpu", "mask_gpu":
		list, err := parseGPUList(value, kind == "mask_gpu")
		return func(task, _ int) []int { return list[task%len(list)] }, err
	}
	return nil, errors.New("tasks are not bound to cores, so no GPU is closest; write none, single:N, per_task:N, map_gpu:LIST or mask_gpu:LIST")
}

// parseGPUList reads numbers such as 0*4,1*4, or masks in hexadecimal.
func parseGPUList(text string, masks bool) (list [][]int, err error) {
	for item := range strings.SplitSeq(text, ",") {
		item, times, repeated := strings.Cut(item, "*")
		digits, hexadecimal := strings.CutPrefix(item, "0x")
		base, count := 10, 1
		if masks || hexadecimal {
			base = 16
		}
		number, err := strconv.ParseUint(digits, base, 32)
		if err == nil && repeated {
			count, err = parseCount(times)
		}
		if err != nil || len(list)+count > maxCount {
			return nil, errors.New("write a list such as 0,1 or 0*4,1*4")
		}
		chosen := []int{int(number)}
		if masks {
			chosen = slices.DeleteFunc(sequence(0, 32), func(bit int) bool { return number>>bit&1 == 0 })
		}
		list = append(list, slices.Repeat([][]int{chosen}, count)...)
	}
	return list, nil
}
