package cluster

// Standing is a node's place in its cluster, by its last view of the catalog.
type Standing struct {
	Leader bool
	Nodes  int
	// Owned counts the partitions that the catalog gives this node, and Ownerless
	// those of the whole cluster that it gives to no node with a lease.
	Owned, Ownerless int
}

// Standing asks no store.
func (c *Cluster) Standing() Standing {
	s := Standing{Leader: true, Nodes: 1}
	if c.lease != nil {
		s.Leader, s.Nodes = c.Leased() && c.leads(), len(c.catalog.Nodes())
	}
	for _, t := range c.catalog.Topics() {
		for _, p := range t.Partitions {
			if c.owns(p) {
				s.Owned++
			} else if _, ok := c.catalog.Node(p.Owner); !ok {
				s.Ownerless++
			}
		}
	}
	return s
}
