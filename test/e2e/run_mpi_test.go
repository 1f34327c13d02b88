//go:build e2e && programs

package e2e

import "testing"

func TestRunWithTheRemoteShellStartsOneMPIJobAndExitsAsItDoes(t *testing.T) {
	u := newUser(t)
	prefix, path := u.programClaim("openmpi")
	run := func(program string) *process {
		return u.gpujob("run", "--image", image, "--volume", "openmpi:"+prefix+":ro", "-e", "PATH="+path, "--restricted", "-e", "HOME=/tmp",
			"--workers", "2", "--gpus", "2", "--remote-shell", "--follow", "--",
			"mpirun", "python", "-c", "from mpi4py.MPI import COMM_WORLD as world; total = world.allreduce(1); "+program)
	}
	must(t, contains(run("world.rank or print('processes:', total)").exits(0), "[rank 0] processes: 4\n"))
	run("world.rank == 3 and exit(9)").exits(9)
}
