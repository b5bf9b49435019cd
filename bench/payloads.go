package main

import "context"

// maxBytesAhead bounds the payloads that are published and not handled.
const maxBytesAhead = 64 << 20

var payloadSizes = []struct {
	name  string
	bytes int
}{{"256 B", payloadBytes}, {"4 KiB", 4 << 10}, {"1 MiB", 1 << 20}}

// payloads runs the batch load with each size.
func payloads(ctx context.Context, n *notebook) error {
	for _, s := range n.stores() {
		for _, size := range payloadSizes {
			load := batchLoad.within(n.scaled(min(maxAhead, maxBytesAhead/size.bytes)))
			with := setup{name: s.name + ", " + size.name, system: s, keys: throughputKeys}
			err := n.try(ctx, with, func(ctx context.Context, t *trial) error {
				t.ledger.size = size.bytes
				b, err := load.measureBurst(ctx, t.client, t.ledger, n.timing)
				if err != nil {
					return err
				}
				n.note(t.name+", handled a second", b.rate(), count, "")
				n.note(t.name+", MiB a second", b.rate()*float64(size.bytes)/(1<<20), fine, "")
				return n.notePeak(t, "under the load", "")
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
