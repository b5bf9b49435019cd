package ordering

import "reflect"

// Footprint counts the keys and holds that the scheduler remembers.
func (s *Scheduler) Footprint() int {
	return len(s.keys) + len(s.holds) + len(s.pool.held) + len(s.large) + s.Bytes()
}

// Unwritten reports whether the shared empty parts still are.
func (s *Scheduler) Unwritten() bool { return reflect.ValueOf(s.noSplit).IsZero() && s.noSub == sub{} }
