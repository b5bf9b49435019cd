//go:build unix

package testenv

import (
	"context"
	"errors"
	"os"
	"strconv"
	"syscall"

	"github.com/moby/moby/client"
)

// A container's labels name the test process that owns it, so that a later one
// can remove what a killed or timed-out process left.
const (
	pidLabel = "lanemq.test.pid"
	// hostLabel says where the PID means something: an engine may also serve
	// test processes that run in containers, whose PIDs we cannot judge.
	hostLabel = "lanemq.test.host"
)

func ownerLabels() map[string]string {
	return map[string]string{hostLabel: thisHost(), pidLabel: strconv.Itoa(os.Getpid())}
}

func thisHost() string {
	name, _ := os.Hostname()
	namespace, _ := os.Readlink("/proc/self/ns/pid") // Linux only.
	return name + "/" + namespace
}

// isOrphan reports whether the owner is certainly dead. A reused PID only
// delays the removal.
func isOrphan(labels map[string]string) bool {
	pid, err := strconv.Atoi(labels[pidLabel])
	if err != nil || pid <= 0 || labels[hostLabel] != thisHost() {
		return false
	}
	return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}

func (e *engine) removeOrphans() error {
	defer e.api.Close()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	list, err := e.api.ContainerList(ctx, client.ContainerListOptions{
		All:     true,
		Filters: client.Filters{}.Add("label", pidLabel),
	})
	if err != nil {
		return err
	}
	for _, c := range list.Items {
		if isOrphan(c.Labels) {
			err = errors.Join(err, e.remove(c.ID))
		}
	}
	return err
}
