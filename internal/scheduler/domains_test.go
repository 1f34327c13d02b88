package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

const spineLabel, leafLabel = "network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf"

// wired reads a node's spine and leaf from its name: a1x is on leaf 1 of spine a.
func wired(tb testing.TB, names ...string) *world {
	w := newWorld(tb)
	for _, name := range names {
		w.setNode(box(name, 8, labelled(spineLabel, name[:1]), labelled(leafLabel, name[1:2])))
	}
	return w
}

// domainsOf counts the spines and the leaves of some nodes, and the runs of neighbours that share one.
func domainsOf(nodes []string) (distinct, runs [2]int) {
	for level := range 2 {
		var names []string
		for _, node := range nodes {
			names = append(names, node[:level+1])
		}
		runs[level] = len(slices.Compact(slices.Clone(names)))
		distinct[level] = len(slices.Compact(slices.Sorted(slices.Values(names))))
	}
	return distinct, runs
}

func TestAGangUsesAsFewDomainsAsBruteForceFinds(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		names := make([]string, 3+random.IntN(8))
		for i := range names {
			names[i] = fmt.Sprintf("%c%d%d", 'a'+random.IntN(3), random.IntN(3), i)
		}
		w, gpus, room, total := wired(t, names...), 1<<random.IntN(4), map[string]int{}, 0
		for _, name := range names {
			taken := max(random.IntN(12)-3, 0)
			if taken > 0 {
				w.run(JobID(name), taken, on(name))
			}
			room[name] = (8 - taken) / gpus
			total += room[name]
		}
		if total == 0 {
			continue
		}
		count := 1 + random.IntN(total)
		w.run("gang", gpus, workers(count))

		fewest := [2]int{len(names), len(names)}
		for subset := range 1 << len(names) {
			var nodes []string
			fit := 0
			for i, name := range names {
				if subset>>i&1 == 1 {
					nodes, fit = append(nodes, name), fit+room[name]
				}
			}
			if used, _ := domainsOf(nodes); fit >= count && slices.Compare(used[:], fewest[:]) < 0 {
				fewest = used
			}
		}
		// If each domain is one run of ranks, they are in topology order.
		if used, runs := domainsOf(strings.Fields(w.nodesOf("gang"))); used != fewest || runs != used {
			t.Fatalf("seed %d: with room for %v it runs on %s; the fewest spines and leaves are %v", seed, room, w.nodesOf("gang"), fewest)
		}
	}
}

func TestSmallJobsLeaveWholeDomainsFree(t *testing.T) {
	w := wired(t, "a1x", "a1y", "a2x", "a2y", "a2z")
	w.run("first", 8, on("a2y"))
	w.run("second", 8)
	w.run("third", 1)
	w.run("gang", 8, workers(2))
	if got := w.nodesOf("gang"); got != "a1x a1y" {
		t.Errorf("the gang runs on %s", got)
	}
}

func TestWithinWaitsForOneDomainAndReservesOnlyThat(t *testing.T) {
	w := wired(t, "a1x", "a1y", "a2x", "a2y")
	w.run("late", 8, on("a1x"), limit(2*time.Hour))
	w.run("soon", 8, on("a2x"), limit(time.Hour))
	w.submit("gang", 8, workers(2), within("leaf"))
	w.submit("small", 1)
	w.wantStarted("small")
	w.wantAt(w.slots["small"], "a1y[0]")
	if wait, _ := w.Explain("gang", w.now); !slices.Equal(wait.ReservedNodes, []string{"a2x", "a2y"}) || !wait.EstimatedStart.Equal(epoch.Add(time.Hour)) {
		t.Errorf("the gang is told %+v", wait)
	}
	w.end("soon")
	w.wantStarted("gang")
}

func TestWithinSaysWhyItWaits(t *testing.T) {
	w := wired(t, "a1x", "a1y", "a2x", "b2x")
	w.run("other", 1, on("a1x"))
	w.submit("split", 8, workers(2), within("leaf"))
	w.submit("wide", 8, workers(3), within("leaf"))
	w.submit("unlabelled", 8, workers(2), within("nvlink"))
	w.wantStarted()
	w.wantWait("split", ReasonFragmented, "no leaf has room for more than 1")
	w.wantWait("wide", ReasonTooLarge, "only 2 of the 3 in one leaf")
	w.wantWait("unlabelled", ReasonTooLarge, "no node has a label that gives its nvlink")
}
