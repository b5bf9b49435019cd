package cluster

import (
	"context"
	"io"

	"github.com/lanemq/lanemq/broker/internal/backup"
	"github.com/lanemq/lanemq/internal/wire"
)

// Export writes all that the cluster has stored, while it runs.
func (c *Cluster) Export(ctx context.Context, w io.Writer) error {
	all := c.stores.all()
	if len(all) > 1 {
		return wire.Errorf(wire.Code_CODE_INVALID, "several stores cannot be read at one instant; stop every node, and export from the stores")
	}
	_, err := backup.Export(ctx, []backup.Store{{Store: all[0].store, Name: all[0].Name}}, w)
	return err
}
