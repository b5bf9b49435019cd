package wire

import (
	"strings"
	"time"
)

// NoLimit is the TTL or quota that overrides an inherited one with none.
const NoLimit = -1

// CheckSettings holds a topic's or a domain's own settings to their rules. It
// leaves the declared groups' configuration to the broker.
func CheckSettings(s *Settings, ofTopic bool) *Error {
	within := func(ms uint64, low, high time.Duration) bool {
		return ms == 0 || ms >= uint64(low.Milliseconds()) && ms <= uint64(high.Milliseconds())
	}
	_, knownMode := Mode_name[int32(s.GetMode())]
	_, knownConsistency := Consistency_name[int32(s.GetConsistency())]
	topic, domain := s.GetTopicQuota(), s.GetDomainQuota()
	switch {
	case !within(s.GetDedupWindowMs(), MinDedupWindow, MaxDedupWindow):
		return Errorf(Code_CODE_INVALID, "the dedup window must be from 1 second to 30 days")
	case s.GetTtlMs() != NoLimit && !within(uint64(s.GetTtlMs()), MinTTL, MaxDelay):
		return Errorf(Code_CODE_INVALID, "the TTL must be from 100 ms to 366 days, or none")
	case !within(s.GetRetentionMs(), MinTTL, MaxDuration):
		return Errorf(Code_CODE_INVALID, "the retention must be from 100 ms to 100 years")
	case int64(s.GetRetentionBytes()) < 0:
		return Errorf(Code_CODE_INVALID, "the retention's size must be positive")
	case min(topic.GetMessages(), topic.GetBytes(), domain.GetMessages(), domain.GetBytes()) < NoLimit:
		return Errorf(Code_CODE_INVALID, "a quota must be positive, or none")
	case min(s.GetDomainRate().GetMessages(), s.GetDomainRate().GetBytes()) < NoLimit:
		return Errorf(Code_CODE_INVALID, "a rate must be positive, or none")
	case s.GetMaxTopics() > MaxTopics || s.GetMaxGroups() > MaxGroups || s.GetMaxUndecided() > MaxUndecided:
		return Errorf(Code_CODE_INVALID, "a domain may allow at most %d topics, %d groups and %d undecided messages", MaxTopics, MaxGroups, MaxUndecided)
	case !knownMode:
		return Errorf(Code_CODE_INVALID, "the mode must be fan-out, priority or broadcast")
	case !knownConsistency:
		return Errorf(Code_CODE_INVALID, "the consistency must be strong or eventual")
	case ofTopic && DomainLimits(s) != DomainLimits(nil):
		return Errorf(Code_CODE_INVALID, "a topic cannot set its domain's quota, rate or limits")
	case ofTopic && s != nil && s.AutoCreate != nil:
		return Errorf(Code_CODE_INVALID, "only a domain can say whether topics are made on first use")
	}
	return checkDeclared(s)
}

// DomainLimits are the settings that keep a domain from crowding out others, for comparison.
func DomainLimits(s *Settings) [7]int64 {
	quota, rate := s.GetDomainQuota(), s.GetDomainRate()
	return [...]int64{
		quota.GetMessages(), quota.GetBytes(), rate.GetMessages(), rate.GetBytes(),
		int64(s.GetMaxTopics()), int64(s.GetMaxGroups()), int64(s.GetMaxUndecided()),
	}
}

func checkDeclared(s *Settings) *Error {
	switch n := len(s.GetGroups()); {
	case n > MaxDeclaredGroups:
		return Errorf(Code_CODE_TOO_LARGE, "%d groups are declared; the limit is %d", n, MaxDeclaredGroups)
	case n > 1 && s.GetMode() == Mode_MODE_PRIORITY:
		return Errorf(Code_CODE_INVALID, "%d groups are declared, and priority mode allows one", n)
	case n > 0 && s.GetMode() == Mode_MODE_BROADCAST:
		return Errorf(Code_CODE_INVALID, "groups are declared, and broadcast mode allows none")
	}
	seen := map[string]bool{}
	for _, g := range s.GetGroups() {
		name := g.GetName()
		_, atTime := g.GetConfig().GetStart().GetKind().(*Position_Time)
		switch err := CheckName("group", name); {
		case err != nil:
			return err
		case seen[name]:
			return Errorf(Code_CODE_INVALID, "group %s is declared twice", name)
		case strings.HasPrefix(name, RouteGroupPrefix):
			return Errorf(Code_CODE_INVALID, "group %s: names that start with %s are for routes", name, RouteGroupPrefix)
		case atTime || g.GetConfig().GetLimits() != nil:
			return Errorf(Code_CODE_INVALID, "group %s is declared, so it has no limits, and starts at the earliest or the latest message", name)
		}
		seen[name] = true
	}
	return nil
}
