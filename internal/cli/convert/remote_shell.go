package convert

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpujob/gpujob/internal/remoteshell"
)

const (
	idleCommand     = remoteshell.BinDir + "/idle"
	podNameVariable = "OWN_POD"
	sshCommand      = remoteshell.BinDir + "/ssh"
)

var (
	// sshdInScript matches a command that starts sshd, after what precedes a command.
	sshdInScript = regexp.MustCompile(`(?m)(^[ \t]*|[;&|][ \t]*|\b(?:exec|then|do|else) +)(?:sudo +)?(?:/[\w/]*/)?sshd\b((?:[ \t]+(?:\\\n)?(?:[^\s;&|#]*>&\d|[^\s;&|#]+))*)`)
	// sshInScript matches a command that runs the client.
	sshInScript = regexp.MustCompile(`(?m)(^[ \t]*|[;&|(!][ \t]*|\b(?:exec|then|do|else|if|until|while|timeout \w+) +)(?:/usr/bin/)?ssh([\s"']|$)`)
	// ownSSH matches the image's client. Plain ssh is gpujob's.
	ownSSH     = regexp.MustCompile(`/usr/bin/ssh([\s"']|$)`)
	foreground = regexp.MustCompile(`\s-[a-z]*D`)
)

// useRemoteShell replaces the sshd, the keys and the client that the operator's pods used.
func (c *conversion) useRemoteShell() error {
	c.job.Spec.RemoteShell = true
	c.generated = append(c.generated, "Secret ssh")
	c.note("gpujob's remote shell replaces sshd and the operator's keys, in the main container only")
	for _, g := range c.groups {
		for path, container := range g.containers() {
			if container != g.container() {
				if sshInScript.MatchString(strings.Join(slices.Concat(container.Command, container.Args), "\n")) && strings.Contains(path, ".initContainers[") {
					return fmt.Errorf("%s: an init container cannot use the remote shell; if it only waits for the workers, remove it, as mpirun's ssh waits by itself", path)
				}
				continue
			}
			c.replaceSSH(path, container)
		}
	}
	for _, s := range c.scripts() {
		if text := strings.ReplaceAll(s.text, `\n`, "\n"); ownSSH.MatchString(text) || sshdInScript.MatchString(text) {
			s.note("its scripts are not changed: they must call %s for /usr/bin/ssh, and %s for sshd", sshCommand, idleCommand)
		}
	}
	return nil
}

func (c *conversion) replaceSSH(path string, container *corev1.Container) {
	isSSHD := func(words []string) bool {
		return len(words) > 0 && (words[0] == "sshd" || strings.HasSuffix(words[0], "/sshd")) && !strings.ContainsAny(words[0], " \n")
	}
	before := fmt.Sprint(container.Command, container.Args)
	switch {
	case isSSHD(container.Command):
		container.Command, container.Args = []string{idleCommand}, nil
	case isSSHD(container.Args) && !slices.Contains(container.Command, "-c"):
		container.Args = []string{idleCommand}
	}
	for _, words := range [][]string{container.Command, container.Args} {
		for i, word := range words {
			word = sshdInScript.ReplaceAllStringFunc(word, func(match string) string {
				m := sshdInScript.FindStringSubmatch(match)
				if foreground.MatchString(m[2]) {
					return m[1] + idleCommand
				}
				return m[1] + "true"
			})
			words[i] = ownSSH.ReplaceAllString(word, sshCommand+"${1}")
		}
	}
	if before != fmt.Sprint(container.Command, container.Args) {
		c.note("%s: in the command, the image's sshd or ssh gave way to those in %s", path, remoteshell.BinDir)
	}
	probes := map[string]**corev1.Probe{"livenessProbe": &container.LivenessProbe, "readinessProbe": &container.ReadinessProbe, "startupProbe": &container.StartupProbe}
	for _, name := range sortedKeys(probes) {
		if probe := *probes[name]; probe != nil && (probe.TCPSocket != nil && sshPort.MatchString(probe.TCPSocket.Port.String()) ||
			probe.Exec != nil && strings.Contains(fmt.Sprint(probe.Exec.Command), "ssh")) {
			*probes[name] = nil
			c.note("not carried over: %s.%s, which waits for sshd", path, name)
		}
	}
}

var sshPort = regexp.MustCompile(`22$|ssh`)

// hostFile is a file with a line for each of some pods. HOST in the line stands for the name.
type hostFile struct {
	name, first, line string
	pods              []*oldPod
	// unended leaves out the last line break, which a script that joins the lines with commas would keep.
	unended bool
}

// writeHostFiles adds an init container that writes the operator's files, and mounts them in the others. It
// takes the names from that of its pod, because only the main container has gpujob's variables and hostfile.
func (c *conversion) writeHostFiles(g *group, volume, folder string, files ...hostFile) {
	script := "s=${" + podNameVariable + "%-*-*}; cd " + folder
	for _, file := range files {
		host := "$s-$r.$s"
		if len(c.pods()) == 1 {
			host = "localhost"
		}
		lines := fmt.Sprintf(`for r in $(seq %d %d); do echo "%s"; done`, file.pods[0].rank, file.pods[len(file.pods)-1].rank, strings.ReplaceAll(file.line, "HOST", host))
		if script += "\n"; file.first != "" {
			script += fmt.Sprintf("{ echo '%s'; %s; } >%s; chmod +x %[3]s", file.first, lines, file.name)
		} else if file.unended {
			script += fmt.Sprintf(`printf %%s "$(%s)" >%s`, lines, file.name)
		} else {
			script += lines + " >" + file.name
		}
	}
	pod, main := &g.template.Spec, g.container()
	writer := corev1.Container{
		Name: "host-files", Image: main.Image, ImagePullPolicy: main.ImagePullPolicy, SecurityContext: main.SecurityContext, Command: []string{"sh", "-ec", script},
		Env:       []corev1.EnvVar{{Name: podNameVariable, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}},
		Resources: corev1.ResourceRequirements{Limits: cpuAndMemory(main.Resources.Limits), Requests: cpuAndMemory(main.Resources.Requests)},
	}
	// It comes last in the list while paths in messages must fit the input; see assemble.
	pod.InitContainers, g.writesHostFiles = append(pod.InitContainers, writer), true
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	for _, container := range g.containers() {
		if !slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == folder }) {
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: folder})
		}
	}
	c.note("the init container host-files writes %s, for as many pods as the job has now; it needs sh in the image", folder)
}

// cpuAndMemory satisfies a quota that wants every container to ask. An init container's are not added to the others'.
func cpuAndMemory(list corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if amount, ok := list[name]; ok {
			kept[name] = amount
		}
	}
	return kept
}
