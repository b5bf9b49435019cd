//go:build unix

package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/moby/moby/client"
)

const (
	imageTimeout    = 15 * time.Minute // the wait for the lock, the pull and the build together
	registryTimeout = 20 * time.Second // a registry's first answer
	pullRetryAfter  = time.Hour        // how long a failed pull is remembered
	lockInterval    = 100 * time.Millisecond
)

// imageStore is where images come from.
type imageStore interface {
	has(ctx context.Context, image string) bool
	pull(ctx context.Context, image string) error
	// build makes debianImage.
	build(ctx context.Context) error
}

// image returns an image in the engine that can run p.
func (e *engine) image(p *program) (string, error) {
	e.mu.Lock()
	get, ok := e.images[p]
	if !ok {
		get = sync.OnceValues(func() (string, error) {
			defer e.api.Close()
			ctx, cancel := context.WithTimeout(context.Background(), imageTimeout)
			defer cancel()
			stateDir := filepath.Join(os.TempDir(), fmt.Sprintf("lanemq-images-%d", os.Getuid()))
			return obtainImage(ctx, e, stateDir, p.image)
		})
		e.images[p] = get
	}
	e.mu.Unlock()
	return get()
}

// obtainImage prefers an image that is already there, then pulls the official
// one, then builds debianImage. Test processes that start together take turns
// through a lock in stateDir, so only the first pays for a pull or a build.
func obtainImage(ctx context.Context, store imageStore, stateDir, official string) (string, error) {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return "", err
	}
	lock, err := lockFile(ctx, filepath.Join(stateDir, "lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()

	for _, image := range []string{official, debianImage} {
		if store.has(ctx, image) {
			return image, nil
		}
	}
	pullErr := pullUnlessFailed(ctx, store, official, filepath.Join(stateDir, "pull-failed"))
	if pullErr == nil {
		return official, nil
	}
	if err := store.build(ctx); err != nil {
		return "", fmt.Errorf("no image (%s=local needs none)\npull %s: %w\nbuild %s: %w",
			serversVar, official, pullErr, debianImage, err)
	}
	return debianImage, nil
}

// pullUnlessFailed pulls the image, unless the marker file records a recent failure.
func pullUnlessFailed(ctx context.Context, store imageStore, image, marker string) error {
	if info, err := os.Stat(marker); err == nil && time.Since(info.ModTime()) < pullRetryAfter {
		return fmt.Errorf("not tried, because of the recent failure in %s", marker)
	}
	if err := store.pull(ctx, image); err != nil {
		return errors.Join(err, os.WriteFile(marker, []byte(err.Error()+"\n"), 0o600))
	}
	return nil
}

// lockFile waits for an exclusive lock, which lasts until the file is closed
// or the process dies.
func lockFile(ctx context.Context, path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return f, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || ctx.Err() != nil {
			return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), ctx.Err(), f.Close())
		}
		time.Sleep(lockInterval)
	}
}

func (e *engine) has(ctx context.Context, image string) bool {
	_, err := e.api.ImageInspect(ctx, image)
	return err == nil
}

// pull makes one attempt. Left to itself, testcontainers retries an
// unreachable registry for a quarter of an hour.
func (e *engine) pull(ctx context.Context, image string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(registryTimeout, cancel)
	progress, err := e.api.ImagePull(ctx, image, client.ImagePullOptions{})
	silence.Stop()
	if err != nil {
		return err
	}
	defer progress.Close()
	if err := progress.Wait(ctx); err != nil {
		return err
	}
	_, err = e.api.ImageInspect(ctx, image)
	return err
}
