package httpapi

// MaxProducers is how many producers a handler keeps.
const MaxProducers = maxProducers

// Routes lists each as "METHOD PATH".
func Routes() (all []string) {
	for _, r := range routes {
		all = append(all, r.method+" "+r.path)
	}
	return all
}

// Producers counts those that are open for publishing.
func (h *Handler) Producers() int {
	h.producers.mu.Lock()
	defer h.producers.mu.Unlock()
	return len(h.producers.open)
}
