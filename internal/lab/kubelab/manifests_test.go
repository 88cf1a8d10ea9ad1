package kubelab_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
)

var project = os.DirFS("../../..")

func read(t *testing.T, name string) string {
	content, err := fs.ReadFile(project, name)
	require.NoError(t, err)
	return string(content)
}

// manifests returns the *.yaml files, and the yaml blocks of the manual, by name.
func manifests(t *testing.T) map[string]string {
	all := map[string]string{}
	require.NoError(t, fs.WalkDir(project, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(name) == ".yaml":
			all[name] = read(t, name)
		case path.Ext(name) == ".md":
			for i, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, name), -1) {
				all[name+"#"+strconv.Itoa(i+1)] = block[1]
			}
		}
		return nil
	}))
	return all
}

// A restricted is a namespace that enforces the restricted Pod Security policy.
type restricted struct {
	t         *testing.T
	server    *kubelab.Server
	namespace string
	shell     func(string) *exec.Cmd
}

func newRestricted(t *testing.T, server *kubelab.Server) restricted {
	r := restricted{t: t, server: server, namespace: server.Namespace(t)}
	r.shell = server.Shell(t, r.namespace)
	r.run("kubectl label namespace "+r.namespace+" pod-security.kubernetes.io/enforce=restricted", "")
	lab.Await(t, "a pod without a security context is refused", func() bool {
		_, err := r.create(&corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "bad", Image: "bad"}}}})
		return err != nil && strings.Contains(err.Error(), "violates PodSecurity")
	})
	return r
}

func (r restricted) run(line, input string) []byte {
	r.t.Helper()
	var stderr bytes.Buffer
	cmd := r.shell(line)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	require.NoError(r.t, err, "%s: %s", line, &stderr)
	return out
}

type workloadSpec struct {
	Template    *corev1.PodTemplateSpec
	JobTemplate *struct{ Spec workloadSpec }
}

// apply returns the templates of the manifest's workloads. The policy does not
// judge those, but only the pods that are made from them.
func (r restricted) apply(manifest string) (templates []*corev1.PodTemplateSpec) {
	type object struct{ Spec workloadSpec }
	var applied struct {
		object
		Items []object
	}
	require.NoError(r.t, json.Unmarshal(r.run("kubectl apply --validate=strict --warnings-as-errors -o json -f -", manifest), &applied))
	for _, item := range append(applied.Items, applied.object) {
		if item.Spec.JobTemplate != nil {
			item.Spec = item.Spec.JobTemplate.Spec
		}
		if item.Spec.Template != nil {
			templates = append(templates, item.Spec.Template)
		}
	}
	return templates
}

// create does what a workload's controller would.
func (r restricted) create(template *corev1.PodTemplateSpec) (*corev1.Pod, error) {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.GenerateName = "pod-"
	return r.server.Client.CoreV1().Pods(r.namespace).Create(r.t.Context(), pod, metav1.CreateOptions{})
}

func TestManifests(t *testing.T) {
	const example = "examples/server/deploy.yaml"
	server, all := kubelab.Start(t), manifests(t)
	require.Contains(t, all, example)
	require.Contains(t, all, "docs/witness.md#1")

	for name, manifest := range all {
		t.Run(name, func(t *testing.T) {
			r := newRestricted(t, server)
			templates := r.apply(manifest)
			require.Len(t, templates, strings.Count(manifest, " template:"))
			for _, template := range templates {
				_, err := r.create(template)
				require.NoError(t, err)
				template.Spec.HostPID = true
				_, err = r.create(template)
				require.ErrorContains(t, err, "violates PodSecurity")
			}
		})
	}

	t.Run("the runbook's commands change what the pod mounts", func(t *testing.T) {
		r := newRestricted(t, server)
		pod, err := r.create(r.apply(all[example])[0])
		require.NoError(t, err)
		r.run(regexp.MustCompile(`kubectl create secret .*`).FindString(all[example]), "")
		var states []map[string]string
		for _, line := range regexp.MustCompile(`(?m)^kubectl (patch|annotate) .*`).FindAllString(read(t, "docs/runbook.md"), -1) {
			r.run(strings.ReplaceAll(line, "POD", pod.Name), "")
			states = append(states, r.mounted(pod.Name))
		}
		require.Equal(t, []map[string]string{
			{"HEALTH_ROLLOUT_MODE": "observe", "HEALTH_MAINTENANCE": ""},
			{"HEALTH_ROLLOUT_MODE": "observe", "HEALTH_MAINTENANCE": ""},
			{"HEALTH_ROLLOUT_MODE": "enforce", "HEALTH_MAINTENANCE": ""},
			{"HEALTH_ROLLOUT_MODE": "enforce", "HEALTH_MAINTENANCE": ""},
			{"HEALTH_ROLLOUT_MODE": "enforce", "HEALTH_ETCD_MODE": "observe", "HEALTH_MAINTENANCE": ""},
			{"HEALTH_ROLLOUT_MODE": "enforce", "HEALTH_ETCD_MODE": "observe", "HEALTH_MAINTENANCE": ""},
			{"HEALTH_ROLLOUT_MODE": "enforce", "HEALTH_ETCD_MODE": "observe", "HEALTH_MAINTENANCE": "true"},
			{"HEALTH_ROLLOUT_MODE": "enforce", "HEALTH_ETCD_MODE": "observe", "HEALTH_MAINTENANCE": ""},
		}, states)
	})
}

// mounted returns the files that a kubelet would write for the pod's volumes.
func (r restricted) mounted(name string) map[string]string {
	core := r.server.Client.CoreV1()
	pod, err := core.Pods(r.namespace).Get(r.t.Context(), name, metav1.GetOptions{})
	require.NoError(r.t, err)
	files := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		if volume.ConfigMap != nil {
			configMap, err := core.ConfigMaps(r.namespace).Get(r.t.Context(), volume.ConfigMap.Name, metav1.GetOptions{})
			require.NoError(r.t, err)
			maps.Copy(files, configMap.Data)
		}
		if volume.DownwardAPI != nil {
			for _, item := range volume.DownwardAPI.Items {
				key := strings.TrimSuffix(strings.TrimPrefix(item.FieldRef.FieldPath, "metadata.annotations['"), "']")
				files[item.Path] = pod.Annotations[key]
			}
		}
	}
	return files
}
