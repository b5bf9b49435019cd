//go:build unix

package testenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/moby/client"
)

// debianImage holds every program, so that one build serves all. Raise the tag
// when its contents change.
const debianImage = "lanemq-test-debian:2"

func (e *engine) build(ctx context.Context) error {
	rootfs, err := unlinkedFile()
	if err != nil {
		return err
	}
	defer rootfs.Close()
	if err := bootstrapDebian(ctx, rootfs); err != nil {
		return err
	}
	if _, err := rootfs.Seek(0, io.SeekStart); err != nil {
		return err
	}
	source := client.ImageImportSource{Source: rootfs, SourceName: "-"}
	progress, err := e.api.ImageImport(ctx, source, debianImage, client.ImageImportOptions{})
	if err != nil {
		return err
	}
	defer progress.Close()
	report, err := io.ReadAll(progress)
	if err == nil && !e.has(ctx, debianImage) {
		return fmt.Errorf("import: %s", report)
	}
	return err
}

// bootstrapDebian writes a root file system as a tar archive.
func bootstrapDebian(ctx context.Context, rootfs *os.File) error {
	// Choosing by origin leaves out the host's third-party sources.
	targets, err := exec.CommandContext(ctx, "apt-get", "indextargets",
		"--format", "deb $(REPO_URI) $(RELEASE) main",
		"Origin: Debian", "Identifier: Packages", "Component: main").Output()
	if err != nil {
		return fmt.Errorf("list the host's apt sources: %w", err)
	}
	suite, sources := debianSources(string(targets))
	if suite == "" {
		return errors.New("apt knows no Debian source: on Debian, run apt-get update")
	}

	fmt.Fprintf(os.Stderr, "testenv: building the image %s, which takes a few minutes, once\n", debianImage)
	cmd := exec.CommandContext(ctx, "mmdebstrap", append([]string{
		// Its mounts then stay in a namespace that ends with it.
		"--mode=unshare",
		"--variant=essential",
		"--format=tar",
		"--include=" + postgresProgram.debianPackage + "," + redisProgram.debianPackage + "," + pgBouncerProgram.debianPackage,
		suite, "-",
	}, sources...)...)
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = rootfs, &log
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // Lets it clean up.
	cmd.WaitDelay = requestTimeout
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("mmdebstrap: %w\n%s", err, &log)
	}
	return nil
}

// debianSources takes lines of the form "deb URI SUITE main", and returns the
// first suite that is a release (not -updates or -security) with its lines.
func debianSources(targets string) (suite string, sources []string) {
	lines := strings.Split(targets, "\n")
	for _, line := range lines {
		if f := strings.Fields(line); len(f) == 4 && !strings.Contains(f[2], "-") {
			suite = f[2]
			break
		}
	}
	for _, line := range lines {
		f := strings.Fields(line)
		if len(f) == 4 && (f[2] == suite || f[2] == suite+"-updates") && !slices.Contains(sources, line) {
			sources = append(sources, line)
		}
	}
	return suite, sources
}
