package dedup

// StoreOf lets the conformance suite call a guard's store.
func StoreOf(g *Guard) GuardStore { return g.store }
