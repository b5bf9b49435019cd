package broker

import (
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"
)

func TestAnIDWhoseWriteToPebbleFailedIsStoredOnce(t *testing.T) {
	s := &faulty{Store: openStore(t, vfs.NewMem(), "data")}
	f := startOn(t, s)
	want := f.publish("orders", 0, 1)
	for _, fault := range []func(func() ([]bool, error)) ([]bool, error){
		func(func() ([]bool, error)) ([]bool, error) { return nil, syscall.ENOSPC },
		func(write func() ([]bool, error)) ([]bool, error) {
			_, _ = write()
			return nil, syscall.EIO
		},
	} {
		messages, ids := numbered("orders", len(want), len(want)+600)
		for i := range messages {
			messages[i].DedupID = ids[i]
		}
		s.nextWrite.Store(&fault)
		for _, duplicate := range []bool{false, true} {
			acks, err := f.producer.Publish(t.Context(), messages...)
			require.NoError(t, err)
			for _, ack := range acks {
				require.Equal(t, duplicate, ack.Duplicate)
			}
		}
		require.Nil(t, s.nextWrite.Load(), "the fault struck")
		want = append(want, ids...)
	}
	require.Equal(t, want, f.mustDrain("orders", "g"))
}
