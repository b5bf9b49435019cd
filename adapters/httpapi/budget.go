package httpapi

import "sync"

// budget bounds something that requests hold while they are under way. One user
// gets half of it, so that the others keep working.
type budget struct {
	what         string
	limit, share int

	mu     sync.Mutex
	held   int
	byUser map[string]int
}

// newBudget takes the most that one request may need, which fits any share.
func newBudget(what string, limit, largest int) *budget {
	return &budget{what: what, limit: limit, share: max(limit/2, largest), byUser: map[string]int{}}
}

// take has n held, by nobody yet.
func (b *budget) take(n int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held+n > b.limit {
		return problemf(unavailable, "the node has its limit of %s under way", b.what)
	}
	b.held += n
	return nil
}

func (b *budget) release(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held -= n
}

// charge counts n that have been taken against a user, if there is one.
func (b *budget) charge(user string, n int) error {
	if user == "" {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byUser[user]+n > b.share {
		return problemf(full, "user %s has its limit of %d %s under way", user, b.share, b.what)
	}
	b.byUser[user] += n
	return nil
}

func (b *budget) refund(user string, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byUser[user] -= n; b.byUser[user] <= 0 {
		delete(b.byUser, user)
	}
}
