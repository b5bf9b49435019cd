package window

// Arrange is for implementations of Lookup. Of entries, in which a later one
// replaces an earlier, it returns that of each of ids that has one.
func Arrange(ids []ID, entries []Entry) []Entry {
	if len(entries) == 0 {
		return nil
	}
	last := make(map[ID]int, len(entries))
	for i, e := range entries {
		last[e.ID] = i
	}
	arranged := make([]Entry, 0, len(last))
	for _, id := range ids {
		if i, ok := last[id]; ok {
			arranged = append(arranged, entries[i])
		}
	}
	return arranged
}
