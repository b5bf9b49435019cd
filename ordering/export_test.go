package ordering

// Footprint counts the keys and holds that the scheduler remembers.
func (s *Scheduler) Footprint() int {
	return len(s.keys) + len(s.holds) + len(s.pool.held) + len(s.large) + s.Bytes()
}
