//go:build unix

package testenv

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type fakeStore struct {
	pullErr, buildErr error

	mu            sync.Mutex
	images        sync.Map
	pulls, builds int
}

func (s *fakeStore) has(_ context.Context, image string) bool {
	_, ok := s.images.Load(image)
	return ok
}

func (s *fakeStore) pull(_ context.Context, image string) error {
	return s.add(image, &s.pulls, s.pullErr)
}

func (s *fakeStore) build(context.Context) error {
	return s.add(debianImage, &s.builds, s.buildErr)
}

func (s *fakeStore) add(image string, count *int, err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	*count++
	if err == nil {
		s.images.Store(image, true)
	}
	return err
}

func TestImageIsObtainedOnce(t *testing.T) {
	offline, noTool := errors.New("offline"), errors.New("no mmdebstrap")
	for name, c := range map[string]struct {
		store  *fakeStore
		image  string
		err    error
		builds int
	}{
		"pulled":  {store: &fakeStore{}, image: "official"},
		"built":   {store: &fakeStore{pullErr: offline}, image: debianImage, builds: 1},
		"neither": {store: &fakeStore{pullErr: offline, buildErr: noTool}, err: noTool, builds: 4},
	} {
		t.Run(name, func(t *testing.T) {
			stateDir := t.TempDir()
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() {
					image, err := obtainImage(t.Context(), c.store, stateDir, "official")
					assert.ErrorIs(t, err, c.err)
					assert.Equal(t, c.image, image)
				})
			}
			wg.Wait()
			require.Equal(t, 1, c.store.pulls)
			require.Equal(t, c.builds, c.store.builds)
		})
	}
}

func TestLockExcludesUntilClosed(t *testing.T) {
	path := t.TempDir() + "/lock"
	held, err := lockFile(t.Context(), path)
	require.NoError(t, err)
	noWait, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = lockFile(noWait, path)
	require.ErrorIs(t, err, context.Canceled)

	require.NoError(t, held.Close())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	held, err = lockFile(ctx, path)
	require.NoError(t, err)
	require.NoError(t, held.Close())
}

func TestPullDoesNotRetryAnUnreachableRegistry(t *testing.T) {
	NeedContainers(t)
	e, err := findEngine()
	require.NoError(t, err)
	defer e.api.Close()
	nothing, err := freeAddr()
	require.NoError(t, err)
	require.ErrorContains(t, e.pull(t.Context(), nothing.String()+"/redis:7"), "refused")
}

func TestDebianSourcesKeepToOneRelease(t *testing.T) {
	suite, sources := debianSources(`deb file:///security/ bookworm-security main
deb file:///debian/ bookworm main
deb file:///debian/ bookworm main
deb file:///debian/ bookworm-updates main
deb file:///debian/ sid main
`)
	require.Equal(t, "bookworm", suite)
	require.Equal(t, []string{"deb file:///debian/ bookworm main", "deb file:///debian/ bookworm-updates main"}, sources)

	suite, _ = debianSources("")
	require.Empty(t, suite)
}
