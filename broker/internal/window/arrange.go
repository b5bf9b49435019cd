package window

// Arrange is for implementations of Lookup. Of entries, in which a later one
// replaces an earlier, it returns that of each of ids that has one.
func Arrange(ids []ID, entries []Entry) []Entry {
	if len(entries) == 0 {
		return nil
	}
	last := lastOfEach(entries)
	arranged := make([]Entry, 0, len(last))
	for _, id := range ids {
		if i, ok := last[id]; ok {
			arranged = append(arranged, entries[i])
		}
	}
	return arranged
}

// Latest is for implementations of Add. It returns a copy of entries without
// those that a later one replaces.
func Latest(entries []Entry) []Entry {
	last := lastOfEach(entries)
	latest := make([]Entry, 0, len(last))
	for i, e := range entries {
		if len(last) == len(entries) || last[e.ID] == i {
			latest = append(latest, e)
		}
	}
	return latest
}

func lastOfEach(entries []Entry) map[ID]int {
	last := make(map[ID]int, len(entries))
	for i, e := range entries {
		last[e.ID] = i
	}
	return last
}
